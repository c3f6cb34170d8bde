#include <fmt/core.h>

#include <cmath>

#include "base/units.h"
#include "job/editing.h"
#include "machine/hardware/rates.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::sparse_2_4 {
namespace {

constexpr double kPackedShare = 9.0 / 16;  // half the values, and their positions
constexpr double kTransposePasses = 3;  // a transposing copy is this much slower than a strided one

bool suits_sparsity(const Op& op) {
  return is_half_linear(op) && std::fmod(op.work->matmul.n, 64) == 0 &&
         std::fmod(op.work->matmul.k, 64) == 0;
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!has_sparsity(*job.machine.gpu))
    return nothing_to_do("PyTorch has no 2:4 kernels for this GPU");
  if (program.trains()) return nothing_to_do("2:4 weights are for inference");
  const Tally found = tally(program, suits_sparsity);
  if (found.ops == 0)
    return nothing_to_do("no linear layer runs in half precision; apply bf16 first");

  const Constants& constants = job.machine.constants;
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    // The sparse kernel's result is transposed, and a norm must first copy it back.
    if (op.is(OpClass::kNorm) && !ops.empty() && ops.back().work->form == Form::kSparse) {
      Work copy = strided_copy_work(op.work->reads[0], op.work->dtype);
      copy.reads[0].elements *= kTransposePasses;
      ops.push_back(new_op(program, op, "transpose", copy, constants.eager_op_host_ns));
    }
    if (suits_sparsity(op)) {
      Work& work = op.edit_work();
      work.form = Form::kSparse;
      work.flop /= 2;
      work.reads[1].elements *= kPackedShare;
      add_host_time(program, op, constants.sparse_host_ns);
    }
    ops.push_back(std::move(op));
  }
  program.ops = std::move(ops);
  RewriteResult outcome = validated(applied(
      fmt::format("{} of GPU time is in linear layers that could skip half of their weights",
                  format_percent(found.gpu_share)),
      "linear.weight = nn.Parameter(torch.sparse.to_sparse_semi_structured(pruned_weight))"));
  outcome.is_lossy = true;
  return outcome;
}

}  // namespace

const Fix kFix{
    .id = "sparse-2-4",
    .rewrite = rewrite,
    .concerns = is_half_linear,
    .needs = Needs::kShapesAndGpu,
    .is_well_known = true,
    .recipe = "sparse-2-4",
    .predicts = "skips half of the weights. Inference; lossy",
    .charges = "the tensor subclass's host time, and a transposed result",
};

}  // namespace ridgeline::fixes::sparse_2_4
