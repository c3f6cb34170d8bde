#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/server_weights.h"

namespace ridgeline::fixes::int4_weights {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (program.trains()) return nothing_to_do("4-bit weights are for inference");
  if (half_type(*job.machine.gpu) != Dtype::kBf16)
    return nothing_to_do("the 4-bit kernel needs bf16, which this GPU lacks");
  constexpr double kWithScales = 1.0625;  // a scale and a zero for each 128 weights
  double weight_bytes = 0;
  for (Op& op : program.ops) {
    if (!is_half_linear(op)) continue;
    Work& work = op.edit_work();
    weight_bytes += work.reads[1].bytes();
    work.reads[1] = {work.reads[1].elements * kWithScales, Dtype::kInt4, true};
    work.form = Form::kInt4;
  }
  if (weight_bytes == 0)
    return nothing_to_do("no linear layer runs in half precision; apply bf16 first");
  RewriteResult outcome = validated(
      applied(fmt::format("linear layers read {} of weights per step", format_bytes(weight_bytes)),
              "torchao.quantization.quantize_(model, Int4WeightOnlyConfig(group_size=128))",
              "4-bit weights use PyTorch's own kernel, which is faster only at small batches. The "
              "peak memory is for the edit; `--apply` also keeps the original weights."));
  outcome.is_lossy = true;
  return outcome;
}

RewriteResult rewrite_server(Job& job, double /*amount*/) {
  return narrow_server_weights(job, Dtype::kInt4);
}

std::string_view applier_declines(const Job& job) {
  const auto has_few_rows = [](const Op& op) {
    return is_half_linear(op) && op.work->matmul.m <= kInt4MaxRows;
  };
  return any_in(job.program.ops, has_few_rows) ? ""
                                               : "each matmul has too many rows for its kernel";
}

}  // namespace

const Fix kFix{
    .id = "int4-weights",
    .rewrite = rewrite,
    .rewrite_server = rewrite_server,
    .concerns = is_half_linear,
    .applier_declines = applier_declines,
    .needs = Needs::kShapesAndGpu,
    .recipe = "int4-weights",
    .predicts = "packs the weights of linear layers. Inference; lossy",
    .charges = "unpacking, which outweighs the gain past a few rows",
};

}  // namespace ridgeline::fixes::int4_weights
