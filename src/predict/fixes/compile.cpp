// torch.compile: Inductor fuses the ops between matrix ops, pads matmuls, lays convolutions out as
// NHWC, and replaces most Python between ops. It adds guards, and Triton's launches are not free.

#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/program/fusion.h"
#include "machine/cost/constants.h"
#include "machine/cost/matrix_time.h"
#include "predict/fixes/channels_last.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::compile {
namespace {

/// A compiled backward pass is one node of autograd's, so its launches cost what forward ones do.
double triton_host_ns(const Program& program, const Op& beside, const Constants& constants) {
  return constants.triton_host_ns * program.host_ns(1) / program.host_ns(1, beside.pass);
}

bool is_of_model(const Op& op) { return op.origin->module != nullptr; }

/// The loss is usually computed outside the model, and so stays eager.
void keep_loss_eager(std::vector<Op>& ops, std::vector<bool>& is_inside) {
  constexpr size_t kReach = 3;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (ops[i].is(OpClass::kLoss)) is_inside[i] = false;
    if (!contains(ops[i].name, "_log_softmax")) continue;
    for (size_t j = i - std::min(i, kReach); j < std::min(ops.size(), i + kReach + 1); ++j) {
      const bool serves_loss = j == i || ops[j].is(OpClass::kCopy) || ops[j].name == "aten::fill_";
      if (serves_loss && ops[j].work->elements() == ops[i].work->elements()) is_inside[j] = false;
    }
  }
}

/// Pads a misaligned matmul, which costs a copy of its inputs.
std::optional<Op> pad(const Program& program, Op& op, const Constants& constants) {
  if (!op.is(OpClass::kGemm) || op.work->dtype == Dtype::kFp32 || is_aligned(*op.work))
    return std::nullopt;
  Work& work = op.edit_work();
  const std::vector inputs{work.reads[0], work.reads[1]};
  align(work.matmul);
  return new_op(program, op, "pad", {OpClass::kCompiled, work.dtype, 0, inputs, inputs},
                triton_host_ns(program, op, constants));
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  const auto is_model = [](const Op& op) { return op.pass != Pass::kOptimizer && op.launches(); };
  const Tally eager = tally(program, [&](const Op& op) { return is_model(op) && !op.is_compiled; });
  if (eager.ops <= tally(program, is_model).ops / 2)
    return nothing_to_do("the model is compiled already");

  const Constants& constants = job.machine.constants;
  channels_last::lay_out(job);
  std::vector<Op>& before = program.ops;
  // With no modules to go by, all but the loss is taken for the model. So it is in `generate`,
  // where the measurements beside static-cache bear that out.
  const bool knows_model =
      job.facts.has_models && !program.generates() && any_in(before, is_of_model);
  std::vector<bool> is_inside(before.size());
  for (size_t i = 0; i < before.size(); ++i) {
    const Op& op = before[i];
    is_inside[i] = is_model(op) && (!knows_model || is_of_model(op)) && !op.is_compiled &&
                   !contains(op.name, "cudnn_rnn") &&  // which Dynamo does not trace
                   !keeps_gradient(op) && !op.has(Action::Kind::kSync) &&
                   op.work->op_class != OpClass::kTransfer &&
                   op.work->op_class != OpClass::kCommunication;
  }
  keep_loss_eager(before, is_inside);
  const std::vector<FusionGroup> groups = find_fusion_groups(program, is_inside);

  std::vector<std::optional<Op>> added(before.size());
  double fused_ops = 0;
  double kernels = 0;
  double saved_bytes = 0;
  for (const FusionGroup& group : groups) {
    added[group.ops.back()] =
        new_op(program, before[group.ops.back()], "triton_fused", group.work,
               triton_host_ns(program, before[group.ops.back()], constants) * group.kernels,
               group.kernels);
    for (const size_t i : group.ops) {
      saved_bytes += before[i].work->bytes();
      before[i].drop();
    }
    saved_bytes -= group.work.bytes();
    fused_ops += static_cast<double>(group.ops.size());
    kernels += group.kernels;
  }

  std::vector<Op> after;
  double parameters = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    Op& op = before[i];
    if (is_inside[i] && is_matrix_class(op.work->op_class) && !op.is_in_graph()) {
      // Inductor's own Python calls the library, and checks the result's layout.
      std::erase_if(op.actions,
                    [](const Action& action) { return action.kind == Action::Kind::kGlue; });
      const double call_ns = op.is(OpClass::kConvolution) ? constants.compiled_convolution_host_ns
                                                          : constants.compiled_matmul_host_ns;
      op.actions.insert(op.actions.begin(), {Action::Kind::kGlue, program.host_ns(call_ns)});
    }
    op.is_compiled |= is_inside[i];
    // Each parameter passes in and out of the compiled function's autograd node.
    if (op.stores_gradient)
      op.actions.push_back(
          {Action::Kind::kGlue, program.host_ns(constants.compiled_gradient_host_ns)});
    const bool has_weights =
        is_matrix_class(op.work->op_class) || op.work->op_class == OpClass::kNorm;
    if (is_inside[i] && op.pass == Pass::kForward && has_weights) parameters += 2;
    if (is_inside[i] && !added[i]) added[i] = pad(program, op, constants);
    if (added[i]) {
      added[i]->is_compiled = true;
      after.push_back(std::move(*added[i]));
    }
    after.push_back(std::move(op));
  }
  program.ops = std::move(after);
  const auto entry = std::find_if(program.ops.begin(), program.ops.end(),
                                  [](const Op& op) { return op.is_compiled && op.launches(); });
  if (entry != program.ops.end())
    add_host_time(program, *entry, kCompiledCallNs + parameters * constants.guard_host_ns);

  std::string evidence =
      fmt::format("{} fuse into {}", format_count(fused_ops, "small op"),
                  kernels < fused_ops ? format_count(kernels, "kernel") : "Triton's kernels");
  if (saved_bytes > 1e8) evidence += fmt::format(", moving {} less", format_bytes(saved_bytes));
  return validated(applied(
      evidence,
      program.generates() ? "model.compile()  # torch.compile(model) would not affect `generate`"
                          : HowTo(AdviceKind::kCompile, "model = torch.compile(model)"),
      "The model compiles with no graph breaks, and the loss and the optimizer stay eager."));
}

std::string_view applier_declines(const Job& job) {
  const Program& program = job.program;
  if (program.threaded_gpus > 1) return "nn.DataParallel copies the model in each call";
  return any_in(program.ops, is_of_model) ? "" : "the step calls no nn.Module";
}

}  // namespace

const Fix kFix{
    .id = "compile",
    .rewrite = rewrite,
    .applier_declines = applier_declines,
    .needs = Needs::kShapesAndGpu,
    .is_well_known = true,
    .recipe = "fused-epilogue",
    .predicts =
        "fuses ops other than matmuls into their consumers, pads matmuls, and applies "
        "`channels-last`",
    .charges = "guards and Triton's launches. The loss and the optimizer stay eager",
};

}  // namespace ridgeline::fixes::compile
