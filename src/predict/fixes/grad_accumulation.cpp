#include <fmt/core.h>

#include "job/editing.h"
#include "predict/fixes/fix.h"
#include "predict/scaling/sizes.h"

namespace ridgeline::fixes::grad_accumulation {
namespace {

RewriteResult rewrite(Job& job, double amount) {
  Program& program = job.program;
  const double parts = amount > 0 ? amount : 2;
  if (!program.trains() || parts == 1) return nothing_to_do("there are no gradients to accumulate");
  if (program.accumulates) return nothing_to_do("the batch is split into microbatches already");
  scale_batch(job, 1 / parts);
  std::vector<Op> ops = repeated_passes(program, parts - 1);
  for (Op& op : ops) {
    // Gradients cross the network once, under no_sync().
    std::erase_if(op.actions, [](const Action& action) {
      return action.traits.op_class == OpClass::kCommunication &&
             action.exchange.op == Collective::kAllReduce;
    });
  }
  const Op* launcher = nullptr;
  for (const Op& op : program.ops) {
    if (op.launches()) launcher = &op;
    ops.push_back(op);
    if (!op.stores_gradient || op.work->writes.empty() || launcher == nullptr) continue;
    const Operand gradient = op.work->writes[0];
    ops.push_back(new_op(program, *launcher, "aten::add_",
                         {OpClass::kElementwise,
                          gradient.dtype,
                          gradient.elements,
                          {gradient, gradient},
                          {gradient}},
                         job.machine.constants.eager_op_host_ns / 2));
    repeat(ops.back(), parts - 1);
    ops.back().is_repeat = true;
  }
  program.ops = std::move(ops);
  program.loader.period_ns *= parts;
  program.accumulates = true;
  return validated(applied(
      fmt::format("the batch runs as {:g} microbatches", parts),
      HowTo(AdviceKind::kAccumulateGradients,
            fmt::format("for part in batch.chunk({0:g}): (loss_of(part) / {0:g}).backward()  "
                        "# then one optimizer.step()",
                        parts),
            parts),
      "Batch norm, if there is any, sees the smaller batch."));
}

}  // namespace

const Fix kFix{
    .id = "grad-accumulation",
    .rewrite = rewrite,
    .needs = Needs::kShapesAndGpu,
    .amount = "N",
    .predicts = "runs the batch as 2 or N microbatches. Never advised for speed",
    .charges = "smaller kernels, more launches, adding gradients",
};

}  // namespace ridgeline::fixes::grad_accumulation
