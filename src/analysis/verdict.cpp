#include "analysis/verdict.h"

#include <fmt/core.h>

#include "base/numbers.h"
#include "base/units.h"

namespace ridgeline {
namespace {

constexpr double kLargePart = 0.22;

Verdict judge_host(const VerdictEvidence& evidence) {
  if (evidence.misses_kernels) {
    return {"unknown",
            "Many launches have no kernels in the trace, so the GPU only seems idle. Record again "
            "with a newer profiler, or without graphs."};
  }
  const TimeSplit& time = evidence.time;
  const std::string idle =
      fmt::format("The GPU is idle {} of the step", format_percent(time.idle_ms / time.total_ms()));
  if (evidence.misses_launches)
    return {"unknown", idle + ", and the trace has no launches to show why."};
  if (evidence.is_thin)
    return {"unknown", idle +
                           ", but this does not look like a loop that has warmed up. Record one "
                           "with `ridgeline run`."};
  const std::string where = evidence.culprit.empty() ? "" : " (" + evidence.culprit + ")";
  switch (evidence.host_limit) {
    case HostLimit::kInput: return {"input", idle + ", waiting for the data loader."};
    case HostLimit::kSync:
      return {"sync", idle + ": the host waits for it" + where + ", and then has nothing queued."};
    case HostLimit::kAllocation:
      if (evidence.is_one_step)
        return {"unknown", idle + " while the host allocates memory" + where +
                               ", which may be only start-up."};
      return {"sync", idle + " while the host allocates and frees its memory" + where + "."};
    case HostLimit::kPageableCopy:
      return {"transfer", idle + " around copies from pageable memory" + where + "."};
    case HostLimit::kWorkBetweenSteps:
      return {"input", idle + " while the CPU works between steps, probably preparing input."};
    case HostLimit::kWorkInStep:
      return {evidence.is_one_step ? "unknown" : "launch",
              idle + " during long pauses on the CPU" + where +
                  ". If they are compiling or first use, record after a warm-up."};
    case HostLimit::kLaunch: break;
  }
  return {"launch",
          fmt::format(
              "{}: the host is slower to launch its {} than the GPU is to run them, at {} each.",
              idle, format_count(evidence.kernels, "kernel"),
              format_ms(share(time.busy_ms(), evidence.kernels)))};
}

Verdict judge_kernels(const TimeSplit& time) {
  const auto part = [&](double ms) { return format_percent(ms / time.busy_ms()); };
  if (time.other_kernels_ms > time.compute_ms + time.memory_ms) {
    return {"unknown", fmt::format("The GPU is busy, but {} of its time goes to kernels whose work "
                                   "is unknown.",
                                   part(time.other_kernels_ms))};
  }
  if (time.compute_ms > time.memory_ms) {
    return {"compute",
            part(time.compute_ms) + " of GPU time goes to kernels limited by arithmetic."};
  }
  return {"memory",
          part(time.memory_ms) + " of GPU time goes to kernels limited by memory bandwidth."};
}

}  // namespace

bool is_large_part(double part_ms, const TimeSplit& time) {
  return part_ms >= kLargePart * time.total_ms();
}

Verdict judge(const VerdictEvidence& evidence) {
  const TimeSplit& time = evidence.time;
  if (time.busy_ms() <= 0) return {"unknown", "There is no GPU activity to judge."};
  const double largest_ms = std::max({time.idle_ms, time.communication_ms, time.transfer_ms});
  const double part = largest_ms / time.total_ms();
  if (!is_large_part(largest_ms, time)) return judge_kernels(time);
  if (largest_ms == time.idle_ms) return judge_host(evidence);
  if (largest_ms == time.communication_ms) {
    return {"communication",
            format_percent(part) + " of the step is communication that no other kernel hides."};
  }
  return {"transfer", format_percent(part) +
                          " of the step is copies between host and GPU that no kernel hides."};
}

}  // namespace ridgeline
