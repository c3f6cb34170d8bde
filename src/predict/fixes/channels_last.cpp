#include "predict/fixes/channels_last.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "machine/cost/constants.h"
#include "machine/hardware/rates.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::channels_last {
namespace {

/// Removes the kernels that change a convolution's layout. Returns how many there were.
double drop_transposes(const Program& program, Op& op) {
  double dropped = 0;
  double set_up_ns = 0;  // the op's own host work happens to come before its first launch
  std::erase_if(op.actions, [&](const Action& action) {
    if (action.kind != Action::Kind::kLaunch || !action.traits.changes_layout) return false;
    set_up_ns += std::max(0.0, action.host_ns / program.host_ns(1, op.pass) - kBareLaunchNs);
    ++dropped;
    return true;
  });
  add_host_time(program, op, set_up_ns);
  return dropped;
}

std::string_view applier_declines(const Job& job) {
  const auto is_2d_layer = [](const Op& op) {
    return op.origin->module != nullptr &&
           is_one_of(op.called, {"aten::conv2d", "aten::conv_transpose2d"});
  };
  return any_in(job.program.ops, is_2d_layer) ? "" : "the model has no 2D convolution";
}

/// Under the applier the weights keep their layout, so PyTorch copies a filter for each use, and
/// copies its gradient back.
RewriteResult rewrite(Job& job, double /*amount*/) {
  RewriteResult outcome = lay_out(job);
  if (!outcome.changed_program() || !job.facts.has_models || !applier_declines(job).empty())
    return outcome;
  for (Op& op : job.program.ops) {
    if (!op.is(OpClass::kConvolution) || op.work->taps == 1) continue;
    const double copies = op.pass == Pass::kBackward ? 2 : 1;
    add_host_time(job.program, op, copies * job.machine.constants.eager_op_host_ns);
  }
  outcome.basis = Basis::kModelled;
  return outcome;
}

}  // namespace

RewriteResult lay_out(Job& job) {
  Program& program = job.program;
  const auto is_nchw = [](const Op& op) {
    return op.is(OpClass::kConvolution) && !op.work->is_channels_last;
  };
  const Tally convolutions =
      tally(program, [](const Op& op) { return op.is(OpClass::kConvolution); });
  if (tally(program, is_nchw).ops <= convolutions.ops / 2)
    return nothing_to_do("there are no NCHW convolutions");
  const Tally on_tensor_cores = tally(program, [&](const Op& op) {
    return is_nchw(op) && tensor_flop_per_ns(*job.machine.gpu, op.work->dtype) > 0;
  });
  if (on_tensor_cores.ops == 0)
    return nothing_to_do("it helps only convolutions on tensor cores; apply amp first");

  double transposes = 0;
  for (Op& op : program.ops) {
    const bool is_batch_norm = op.is(OpClass::kNorm) && op.work->form == Form::kBatchStatistics;
    if (!is_nchw(op) && !is_batch_norm) continue;
    if (op.work->is_channels_last) continue;
    op.edit_work().is_channels_last = true;
    transposes += drop_transposes(program, op);
    // These move from PyTorch's own kernels to cuDNN's, or to ones that take more launches.
    if (is_depthwise(*op.work) || (is_batch_norm && is_half(op.work->dtype))) {
      add_host_time(program, op, job.machine.constants.eager_op_host_ns);
    }
  }
  return validated(
      applied(transposes > 0 ? fmt::format("{} per step only convert layouts around convolutions",
                                           format_count(transposes, "kernel"))
                             : "convolutions and batch norms have faster kernels in NHWC",
              "model.to(memory_format=torch.channels_last)  # and each image batch likewise"));
}

const Fix kFix{
    .id = "channels-last",
    .rewrite = rewrite,
    .applier_declines = applier_declines,
    .needs = Needs::kShapesAndGpu,
    .predicts = "drops layout conversions; NHWC kernels for batch norm and depthwise convolution",
    .charges = "extra launches; from a recording by `run`, also the copies of the filters",
};

}  // namespace ridgeline::fixes::channels_last
