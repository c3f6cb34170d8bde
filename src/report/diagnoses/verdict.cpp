#include "report/diagnoses/verdict.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "report/diagnoses/cause.h"

namespace ridgeline {
namespace {

constexpr double kLargePart = 0.22;

double count_kernels(const Replay& replay) {
  return static_cast<double>(std::ranges::count_if(replay.graph().nodes(), [](const Node& node) {
    return node.lane == Lane::kStream && node.action->kind == Action::Kind::kLaunch &&
           node.action->gpu_kind == GpuKind::kKernel;
  }));
}

Verdict judge_host(const Job& job, const Replay& replay, const TimeSplit& time) {
  if (job.facts.misses_kernels) {
    return {"unknown",
            "Many kernels are missing from the trace, so the GPU only seems idle. If the file is "
            "whole, record again with a newer profiler, or without graphs."};
  }
  const std::string idle =
      fmt::format("The GPU is idle {} of the step", format_percent(time.idle_ms / time.total_ms()));
  if (job.facts.misses_launches)
    return {"unknown", idle + ", and the trace has no launches to show why."};
  if (job.facts.lacks_steady_state)
    return {"unknown", idle +
                           ", but this does not look like a loop that has warmed up. Record one "
                           "with `ridgeline run`."};
  if (const std::optional<Symptom> cause = cause_of_idleness(job, replay, time.idle_ms))
    return {std::string(cause->bound), idle + cause->why_idle};
  const double kernels = count_kernels(replay);
  return {
      "launch",
      fmt::format("{}: the host cannot launch its {} fast enough, as each runs for only {}.", idle,
                  format_count(kernels, "kernel"), format_ms(share(time.busy_ms(), kernels)))};
}

/// Only its shape says whether a matmul of a few dozen rows waits for its weights.
bool decodes_without_shapes(const Program& program) {
  return program.serving.batch && program.serving.batch->kind == "decode" &&
         !any_in(program.ops, [](const Op& op) { return op.is(OpClass::kGemm); });
}

Verdict judge_kernels(const Job& job, const TimeSplit& time) {
  const auto part = [&](double ms) { return format_percent(ms / time.busy_ms()); };
  if (time.other_kernels_ms > time.compute_ms + time.memory_ms) {
    return {"unknown", fmt::format("The GPU is busy, but {} of its time goes to kernels whose "
                                   "FLOPs and bytes are unknown.",
                                   part(time.other_kernels_ms))};
  }
  if (time.compute_ms > time.memory_ms && decodes_without_shapes(job.program)) {
    return {"unknown",
            "The GPU is busy, mostly with matmuls whose shapes the trace lacks. Give --model to "
            "see what limits them."};
  }
  if (time.compute_ms > time.memory_ms) {
    return {"compute", part(time.compute_ms) + " of GPU time goes to kernels limited by compute."};
  }
  return {"memory",
          part(time.memory_ms) + " of GPU time goes to kernels limited by memory bandwidth."};
}

}  // namespace

bool is_large_part(double part_ms, const TimeSplit& time) {
  return part_ms >= kLargePart * time.total_ms();
}

Verdict judge(const Job& job, const Replay& replay, const TimeSplit& time) {
  if (time.busy_ms() <= 0) return {"unknown", "There is no GPU activity to judge."};
  const double largest_ms = std::max({time.idle_ms, time.communication_ms, time.transfer_ms});
  const double part = largest_ms / time.total_ms();
  if (!is_large_part(largest_ms, time)) return judge_kernels(job, time);
  if (largest_ms == time.idle_ms) return judge_host(job, replay, time);
  if (largest_ms == time.communication_ms) {
    return {
        "communication",
        format_percent(part) + " of the step is communication that does not overlap with compute."};
  }
  return {"transfer",
          format_percent(part) +
              " of the step is copies between host and GPU that do not overlap with compute."};
}

void relate_verdict_to_first_cause(Report& report) {
  Verdict& verdict = report.verdict;
  if (report.diagnoses.empty() || !is_one_of(verdict.bound, {"communication", "transfer"})) return;
  const std::string& cause = report.diagnoses[0].id;
  const Detector::Side side = side_of_cause(cause);
  const bool is_about_it =
      cause == "data-parallel" ||
      (verdict.bound == "communication"
           ? side == Detector::Side::kCollectives
           : is_one_of(cause, {"pageable-copy", "slow-pcie", "cpu-optimizer"}));
  if (is_about_it) return;
  const TimeSplit& time = report.real_time;
  verdict.reason += fmt::format(" The first cause, {}, is about another part of the step", cause);
  verdict.reason += side == Detector::Side::kHost
                        ? fmt::format(": the {} in which the GPU is idle.",
                                      format_percent(time.idle_ms / time.total_ms()))
                        : ".";
}

}  // namespace ridgeline
