#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::prefetch {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  const auto computes = std::find_if(program.ops.begin(), program.ops.end(), [](const Op& op) {
    return op.launches() && !op.uploads() && op.work->op_class != OpClass::kCommunication;
  });
  if (computes == program.ops.end() || program.streams + 1 >= kEveryStream)
    return nothing_to_do("there are no kernels to hide a copy");
  constexpr double kMinCopyNs = 10'000;  // anything shorter is a scalar, not a batch
  const uint16_t main = computes->stream();
  const auto holds_up_kernels = [main](const Action& action) {
    return is_upload(action) && action.stream == main && action.gpu_ns > kMinCopyNs;
  };
  const auto fetches = [&](const Op& op) { return any_in(op.actions, holds_up_kernels); };
  if (!any_in(program.ops, fetches))
    return nothing_to_do("no batch is copied on the kernels' stream");

  pinned::kFix.rewrite(job, 0);  // only a pinned copy runs beside kernels
  const uint16_t side = program.streams++;
  double copy_ns = 0;
  for (Op& op : program.ops) {
    if (!fetches(op)) continue;
    for (Action& action : op.actions) {
      if (!holds_up_kernels(action)) continue;
      action.stream = side;
      copy_ns += action.gpu_ns;
    }
    // The kernels wait for the copy that the step before began.
    const uint32_t copied = program.events++;
    const double host_ns = program.host_ns(job.machine.constants.eager_op_host_ns);
    op.actions.insert(op.actions.begin(), {Action::Kind::kStreamWait, host_ns, main, copied});
    op.actions.push_back({Action::Kind::kRecord, host_ns, side, copied});
  }
  return validated(applied(
      fmt::format("kernels wait {} per step behind the batch's copy",
                  format_ms(copy_ns / kNsPerMs)),
      "with torch.cuda.stream(side): upcoming = next_batch.to(\"cuda\", non_blocking=True)\n"
      "torch.cuda.current_stream().wait_stream(side)  # a step later, before using it",
      "The prefetched batch is in pinned memory."));
}

}  // namespace

const Fix kFix{
    .id = "prefetch",
    .rewrite = rewrite,
    .concerns = [](const Op& op) { return op.uploads(); },
    .recipe = "overlapped-copies",
    .predicts = "pins the batch, and copies it on a side stream a step ahead",
};

}  // namespace ridgeline::fixes::prefetch
