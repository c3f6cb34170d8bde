#include <fmt/core.h>

#include "base/units.h"
#include "job/editing.h"
#include "machine/cost/matrix_time.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::pad_matrices {
namespace {

bool is_worth_padding(const Op& op) {
  return is_half_linear(op) && !op.is_compiled && !is_aligned(*op.work) &&
         op.work->matmul.flop() >= 2 * kPaddingMinMultiplications;
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  const Tally found = tally(program, is_worth_padding);
  if (found.ops == 0) return nothing_to_do("no large matmul in half precision is misaligned");
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    if (is_worth_padding(op)) {
      Work& work = op.edit_work();
      align(work.matmul);
      // The weight is padded or its gradient cut, and so is the widest of the other tensors.
      const Operand& weight = work.reads[1].is_weight ? work.reads[1] : work.writes[0];
      const Operand widest{work.elements(), work.dtype};
      for (const Operand& copied : {weight, widest}) {
        const Work copy = strided_copy_work(copied, work.dtype);
        ops.push_back(new_op(program, op, "pad", copy, job.machine.constants.eager_op_host_ns));
      }
    }
    ops.push_back(std::move(op));
  }
  program.ops = std::move(ops);
  return validated(
      applied(fmt::format("{} of GPU time is in linear layers with misaligned sizes",
                          format_percent(found.gpu_share)),
              "nn.Linear(inputs, outputs)  # with both rounded up to a multiple of 64",
              "The padding is added and removed in each call. A wider layer would avoid that."));
}

}  // namespace

const Fix kFix{
    .id = "pad-matrices",
    .rewrite = rewrite,
    .concerns = is_worth_padding,
    .needs = Needs::kShapesAndGpu,
    .predicts = "pads large linear layers in half precision to multiples of 8",
    .charges = "a copy of the weight and of the widest tensor, for each matmul",
};

}  // namespace ridgeline::fixes::pad_matrices
