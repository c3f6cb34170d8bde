// The entry point. The recipes are compiled as one unit, as most of nvcc's time goes on the headers
// that they share.

#include <map>

#include "recipes/async_copy.cu"
#include "recipes/bank_conflicts.cu"
#include "recipes/block_size.cu"
#include "recipes/coalescing.cu"
#include "recipes/coarsening.cu"
#include "recipes/cuda_graphs.cu"
#include "recipes/dense_or_sparse.cu"
#include "recipes/divergence.cu"
#include "recipes/fp64.cu"
#include "recipes/fused_attention.cu"
#include "recipes/fused_epilogue.cu"
#include "recipes/int4_weights.cu"
#include "recipes/memory_pool.cu"
#include "recipes/occupancy.cu"
#include "recipes/overlapped_copies.cu"
#include "recipes/privatisation.cu"
#include "recipes/recipes.h"
#include "recipes/small_grid.cu"
#include "recipes/sparse_2_4.cu"
#include "recipes/spills.cu"
#include "recipes/tail.cu"
#include "recipes/tensor_cores.cu"
#include "recipes/tiling.cu"
#include "recipes/unified_memory.cu"

namespace ridgeline::recipes {
namespace {

void run_recipe(const std::string& name, const Bench& bench) {
  const std::map<std::string, void (*)(const Bench&)> recipes = {
      {"async-copy", async_copy::run},
      {"bank-conflicts", bank_conflicts::run},
      {"block-size", block_size::run},
      {"coalescing", coalescing::run},
      {"coarsening", coarsening::run},
      {"cuda-graphs", cuda_graphs::run},
      {"dense-or-sparse", dense_or_sparse::run},
      {"divergence", divergence::run},
      {"fp64", fp64::run},
      {"fused-attention", fused_attention::run},
      {"fused-epilogue", fused_epilogue::run},
      {"int4-weights", int4_weights::run},
      {"memory-pool", memory_pool::run},
      {"occupancy", occupancy::run},
      {"overlapped-copies", overlapped_copies::run},
      {"privatisation", privatisation::run},
      {"small-grid", small_grid::run},
      {"sparse-2-4", sparse_2_4::run},
      {"spills", spills::run},
      {"tail", tail::run},
      {"tensor-cores", tensor_cores::run},
      {"tiling", tiling::run},
      {"unified-memory", unified_memory::run},
  };
  const auto found = recipes.find(name);
  if (found == recipes.end()) throw std::runtime_error("there is no recipe called " + name);
  if (bench.device.major < 8) throw Unsupported("the recipes need compute capability 8.0 or later");
  found->second(bench);
}

}  // namespace
}  // namespace ridgeline::recipes

extern "C" [[gnu::visibility("default")]] int ridgeline_recipe(const char* name, int device,
                                                               int once,
                                                               const RidgelineProbeSink* sink) {
  using namespace ridgeline::recipes;
  try {
    Bench bench{{{}, *sink}, once != 0};
    check(cudaSetDevice(device));
    check(cudaGetDeviceProperties(&bench.device, device));
    sink->text(sink->context, "driver_name", bench.device.name);
    run_recipe(name, bench);
    return 0;
  } catch (const Unsupported& lack) {
    sink->text(sink->context, "skipped", lack.what());
    return 0;
  } catch (const std::exception& error) {
    cudaGetLastError();  // or the next recipe would report it as its own
    sink->text(sink->context, "error", error.what());
    return 1;
  }
}
