#include "report/ranks/mfu.h"

#include <map>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"

namespace ridgeline {
namespace {

std::string setting_for(std::string_view op, bool is_sharded) {
  if (op == "all_gather" && is_sharded)
    return "Under FSDP, gather further ahead (set_modules_to_forward_prefetch), or gather once a "
           "step (reshard_after_forward=False).";
  if (op == "reduce_scatter" && is_sharded)
    return "Under FSDP, reduce in bf16 (reduce_dtype), or shard within a node only (a 2-D mesh).";
  if (op == "all_reduce")
    return "Under DDP, tune bucket_cap_mb, and accumulate under no_sync. Keep tensor parallelism "
           "within a node.";
  if (op == "all_to_all")
    return "Keep its experts or embedding shards within a node, or overlap it with other work.";
  if (contains(op, "send")) return "Overlap the stages' sends with their passes.";
  return "Issue it with async_op=True, or less often.";
}

/// The real step says how much communication is exposed, and the recorded one of what kind.
std::vector<MfuLoss> communication_losses(const Report& report) {
  std::map<std::string, double> transfer_ms;
  double waiting_ms = 0;
  double bubble_ms = 0;
  for (const CollectiveRow& row : report.collectives) {
    const double waits_ms =
        contains(row.op, "send")
            ? std::min(row.exposed_ms, report.communication.pipeline_bubble_ms - bubble_ms)
            : row.exposed_ms * share(row.waiting_ms.value_or(0), row.total_ms);
    (contains(row.op, "send") ? bubble_ms : waiting_ms) += waits_ms;
    transfer_ms[row.op] += row.exposed_ms - waits_ms;
  }
  const bool is_sharded =
      transfer_ms.contains("all_gather") && transfer_ms.contains("reduce_scatter");
  std::vector<MfuLoss> losses{
      {"stragglers", waiting_ms, 0,
       report.stragglers.empty()
           ? "Balance the ranks' work, for example by batching by token count."
           : "Fix the straggler named above."},
      {"pipeline-bubble", bubble_ms, 0, "Use more microbatches, or interleave the stages."}};
  for (const auto& [op, ms] : transfer_ms)
    losses.push_back({op, ms, 0, setting_for(op, is_sharded)});
  const double scale = share(report.real_time.communication_ms,
                             sum_over(losses, [](const MfuLoss& loss) { return loss.step_ms; }));
  for (MfuLoss& loss : losses) loss.step_ms *= scale;
  return losses;
}

}  // namespace

std::vector<MfuLoss> mfu_losses(const Report& report) {
  constexpr double kMinShown = 0.005;  // of the step
  const TimeSplit& time = report.real_time;
  const double mfu = report.utilisation.flop_fraction.value_or(0);
  if (report.collectives.empty() || mfu <= 0 || mfu >= 1 || time.total_ms() <= 0) return {};
  const double at_peak_ms = mfu * time.total_ms();
  const auto input = std::ranges::find(report.diagnoses, "input", &Diagnosis::id);
  const double input_ms =
      input == report.diagnoses.end() ? 0 : std::min(input->cost_ms, time.idle_ms);
  // Memory-bound kernels do some of the arithmetic too.
  const double in_matmuls_ms = std::min(at_peak_ms, time.compute_ms);
  std::vector<MfuLoss> losses{
      {"matmuls", time.compute_ms - in_matmuls_ms, 0,
       "Raise the microbatch, or split the layers over fewer GPUs."},
      {"other-kernels", time.memory_ms + time.other_kernels_ms - (at_peak_ms - in_matmuls_ms), 0,
       "Fuse them, with torch.compile and a fused optimizer."}};
  append(losses, communication_losses(report));
  append(losses,
         {{"input", input_ms + time.transfer_ms, 0,
           "Raise the loader's num_workers, and copy from pinned memory with non_blocking=True."},
          {"host", time.idle_ms - input_ms, 0,
           "Use CUDA graphs, and sync with the host less often."}});
  std::erase_if(losses, [&](auto& loss) { return loss.step_ms < kMinShown * time.total_ms(); });
  // The small ones are shared out, so that the last row ends at the MFU.
  const double scale = share(time.total_ms() - at_peak_ms,
                             sum_over(losses, [](const MfuLoss& loss) { return loss.step_ms; }));
  double so_far_ms = at_peak_ms;
  for (MfuLoss& loss : losses) {
    so_far_ms += scale * loss.step_ms;
    loss.step_ms *= scale * report.step.real_ms / time.total_ms();
    loss.flop_fraction = at_peak_ms / so_far_ms;
  }
  return losses;
}

}  // namespace ridgeline
