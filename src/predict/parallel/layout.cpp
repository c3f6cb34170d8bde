#include <fmt/core.h>

#include <cmath>
#include <set>

#include "base/numbers.h"
#include "base/text.h"
#include "predict/parallel/scale_out.h"
#include "ridgeline/error.h"

namespace ridgeline {

Group Layout::group(Axis axis) const {
  double stride = 1;
  for (size_t i = 0; order[i] != axis; ++i) stride *= sizes[order[i]];
  return group_on(cluster, sizes[axis], stride);
}

double Layout::collective_ns(Collective op, double bytes, Axis axis, const Machine& machine) const {
  return ridgeline::collective_ns(op, bytes, group(axis), as_linked(*machine.gpu, cluster),
                                  machine.family());
}

std::string Layout::describe() const {
  constexpr std::array kNames{"tensor", "data", "pipeline"};
  std::vector<std::string> parts;
  for (const Axis axis : order) {
    const double nodes = group(axis).nodes;
    if (sizes[axis] > 1)
      parts.push_back(fmt::format(
          "{} {:g} {}", axis == kData && is_sharded ? "sharded data" : kNames[axis], sizes[axis],
          nodes > 1 ? fmt::format("across {:g} nodes", nodes) : "within a node"));
  }
  return parts.empty() ? "one GPU" : join(parts, ", ");
}

Layout layout_of(double gpus, double tensor, double pipeline) {
  constexpr double kMaxGpus = 1e6;
  if (std::min({gpus, tensor, pipeline}) < 1 || gpus > kMaxGpus)
    throw Error("the GPUs, and each split of them, must be from 1 to a million.");
  const double data = gpus / tensor / pipeline;
  for (const double size : {tensor, pipeline, data}) {
    if (size != std::floor(size))
      throw Error(
          fmt::format("{:g} GPUs cannot be split {:g} ways by tensor and {:g} by pipeline. Give a "
                      "multiple of both.",
                      gpus, tensor, pipeline));
  }
  return {{tensor, data, pipeline}};
}

std::vector<Layout> placements(const Layout& layout) {
  std::vector<Layout> found;
  std::set<std::array<double, 3>> seen;
  Layout next = layout;
  do {
    if (seen.insert({next.group(Layout::kTensor).nodes, next.group(Layout::kData).nodes,
                     next.group(Layout::kPipeline).nodes})
            .second)
      found.push_back(next);
  } while (std::next_permutation(next.order.begin(), next.order.end()));
  return found;
}

MemoryUse on_one_gpu(MemoryUse use, const Layout& layout) {
  const double stages = layout.sizes[Layout::kPipeline];
  const double shards = layout.is_sharded ? layout.sizes[Layout::kData] : 1;
  for (double* state_mib : {&use.weights_mib, &use.gradients_mib, &use.optimizer_mib})
    *state_mib /= shards * stages;
  use.kv_cache_mib /= stages;
  use.activations_mib *= std::min(stages, layout.microbatches) / stages;
  return use;
}

}  // namespace ridgeline
