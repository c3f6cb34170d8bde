#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::fused_optimizer {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  const auto updates = [](const Op& op) { return op.pass == Pass::kOptimizer && op.launches(); };
  const auto first = std::find_if(program.ops.begin(), program.ops.end(), updates);
  if (first == program.ops.end()) return nothing_to_do("there is no optimizer step");
  const std::string_view name = split(without_prefix(program.optimizer, "Optimizer.step#"), '.')[0];
  if (contains(name, "Fused") || any_in(program.ops, [&](const Op& op) {
        return updates(op) && contains(op.name, "fused");
      })) {
    return nothing_to_do("the optimizer is fused already");
  }
  if (!is_one_of(name, {"Adam", "AdamW", "SGD"})) {
    return nothing_to_do(fmt::format("PyTorch has no fused {}", name));
  }

  Operand parameters{0, Dtype::kFp32, true};
  double moved_bytes = 0;
  double host_ns = 0;
  for (const Op& op : program.ops) {
    if (op.stores_gradient) parameters.elements += op.work->elements();
    if (!updates(op)) continue;
    moved_bytes += op.work->bytes();
    host_ns += op.host_ns();
    if (op.work->is_modelled() && is_half(op.work->dtype)) parameters.dtype = op.work->dtype;
  }
  if (parameters.elements == 0 || moved_bytes == 0) {
    return {RewriteResult::Status::kCannotTell, "the parameters' sizes are not in the trace"};
  }
  // Parameters, gradients and the state are read once, and all but the gradients written.
  const double passes = moved_bytes / parameters.bytes();
  const size_t lists = name != "SGD" ? 4 : passes > 5 ? 3 : 2;
  // With accumulation each gradient is stored several times, which would overstate the model.
  parameters.elements *= std::min(1.0, passes / static_cast<double>(2 * lists - 1));
  const Work work{OpClass::kOptimizer, parameters.dtype, 0, std::vector(lists, parameters),
                  std::vector(lists - 1, parameters)};

  const Tally before = tally(program, updates);
  const double host_share = job.machine.constants.fused_optimizer_host_share;
  Op fused = new_op(program, *first, "fused optimizer", work,
                    host_ns * host_share / program.host_ns(1), 4);
  for (Op& op : program.ops) {
    if (updates(op)) op.drop();
  }
  program.ops.insert(first, std::move(fused));
  return validated(applied(
      fmt::format("{} makes {:.0f} passes over the parameters in {}; the fused one makes {}", name,
                  passes, format_count(before.ops, "op"), 2 * lists - 1),
      {name == "AdamW" ? AdviceKind::kFusedAdamW : AdviceKind::kOther,
       fmt::format("torch.optim.{}(model.parameters(), ..., fused=True)", name)}));
}

}  // namespace

const Fix kFix{
    .id = "fused-optimizer",
    .rewrite = rewrite,
    .concerns = [](const Op& op) { return op.pass == Pass::kOptimizer; },
    .needs = Needs::kShapesAndGpu,
    .predicts = "one pass over Adam's, AdamW's or SGD's state",
};

}  // namespace ridgeline::fixes::fused_optimizer
