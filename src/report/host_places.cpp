#include "report/host_places.h"

#include <array>
#include <map>
#include <set>

#include "frontends/trace/frame_stacks.h"
#include "frontends/trace/run_profile_fit.h"
#include "report/host_frames.h"

namespace ridgeline {
namespace {

constexpr std::array<std::string_view, 8> kPhases{
    "input", "forward", "backward", "optimizer", "evaluation", "checkpoint", "compile", "other"};
constexpr std::array kPasses{Pass::kForward, Pass::kBackward, Pass::kOptimizer};
constexpr size_t kMaxFunctions = 100;
constexpr size_t kMaxLines = 12;
constexpr double kMinListed = 0.002;  // of the step

using PhaseTimes = std::map<std::string_view, double>;

PhaseTimes phases_on_critical_path(const Job& job, const Replay& replay) {
  PhaseTimes ms;
  for (const Schedule::Link& link : replay.schedule().critical_path()) {
    const Node& node = replay.graph()[link.node];
    ms[node.lane == Lane::kLoaderWorkers ? "input" : phase_of(*node.op, *node.action)] +=
        link.time_ns / kNsPerMs;
  }
  ms["other"] += job.program.paused_ns() / kNsPerMs;
  return ms;
}

/// Takes so many milliseconds evenly out of the stacks that pass a test, or all that they have.
template <typename Test>
double take_out(StackSamples& samples, double ms, Test test) {
  const double has_ms = 1e3 * sum_over(samples.stacks, [&](const SampledStack& stack) {
                          return test(stack) ? stack.seconds : 0;
                        });
  for (SampledStack& stack : samples.stacks) {
    if (test(stack)) stack.seconds *= 1 - std::min(1.0, share(ms, has_ms));
  }
  return std::min(ms, has_ms);
}

/// Returns what it took. A line that reads a result back shows its wait in the samples. Any other
/// wait, in a copy or at a full queue of launches, shows only in the replay.
double take_out_waits(StackSamples& samples, const Replay& replay) {
  std::map<std::pair<std::string_view, uint32_t>, double> ms_by_line;
  PhaseTimes ms_by_phase;
  const Schedule& schedule = replay.schedule();
  double free_ns = 0;
  for (uint32_t step = schedule.steps() - 2; step < schedule.steps(); ++step) {
    for (uint32_t i = 0; i < replay.graph().size(); ++i) {
      const Node& node = replay.graph()[i];
      if (node.lane != Lane::kHost) continue;
      const Schedule::Slot& slot = schedule.at(step, i);
      const double ms = (slot.start_ns - std::exchange(free_ns, slot.end_ns)) / kNsPerMs;
      if (step + 1 < schedule.steps() || ms <= 0 || node.action->kind == Action::Kind::kLoad)
        continue;
      if (node.action->kind == Action::Kind::kSync && node.op->pass != Pass::kBackward)
        ms_by_line[{node.op->origin->file, node.op->origin->line}] += ms;
      else
        ms_by_phase[phase_of(node.op->pass)] += ms;
    }
  }
  const auto is_steady = [](const SampledStack& stack) {
    return stack.phase != "evaluation" && stack.phase != "checkpoint";
  };
  const auto reads_back = [&](const SampledStack& stack) {
    return stack.awaits == "gpu" && is_steady(stack);
  };
  double taken_ms = 0;
  for (const auto& [line, ms] : ms_by_line) {
    const auto is_there = [&, at = line](const SampledStack& stack) {
      return is_steady(stack) && any_in(stack.frames, [&](uint32_t number) {
               return samples.frames[number].file == at.first &&
                      samples.frames[number].line == at.second;
             });
    };
    taken_ms += take_out(samples, ms, is_there);
  }
  const double read_back_ms = take_out(samples, HUGE_VAL, reads_back);
  // A read that the profiled steps lack drains the queue that the replay lets fill.
  const double queued_ms = sum_over(ms_by_phase, [](auto& entry) { return entry.second; });
  const double left = std::max(0.0, 1 - share(read_back_ms, queued_ms));
  for (const auto& [phase, ms] : ms_by_phase)
    taken_ms += take_out(samples, left * ms,
                         [name = phase](const SampledStack& stack) { return stack.phase == name; });
  return taken_ms + read_back_ms;
}

std::vector<HostFunction> time_by_function(const StackSamples& samples, double step_ms) {
  struct Sum {
    double ms = 0;
    double own_ms = 0;
    std::map<uint32_t, HostLine> lines;
  };
  std::map<std::tuple<std::string_view, uint32_t, std::string_view>, Sum> sums;
  for (const SampledStack& stack : samples.stacks) {
    const double ms = 1e3 * stack.seconds;
    bool is_owned = false;
    std::set<Sum*> met;  // a function that calls itself counts once
    for (size_t depth = stack.frames.size(); depth-- > 0;) {
      const SampledFrame& frame = samples.frames[stack.frames[depth]];
      Sum& sum = sums[{frame.file, frame.first_line, frame.function}];
      if (!met.insert(&sum).second) continue;
      const double own_ms = frame.is_plumbing() || std::exchange(is_owned, true) ? 0 : ms;
      HostLine& line = sum.lines[frame.line];
      line = {frame.line, line.step_ms + ms, line.own_ms + own_ms};
      sum.ms += ms;
      sum.own_ms += own_ms;
    }
  }
  std::vector<HostFunction> rows;
  for (const auto& [place, sum] : sums) {
    if (sum.ms < kMinListed * step_ms) continue;
    const auto& [file, first_line, function] = place;
    HostFunction& row = rows.emplace_back(
        HostFunction{std::string(function), std::string(file), first_line, sum.ms, sum.own_ms});
    for (const auto& [number, line] : sum.lines) {
      if (number != first_line && line.step_ms >= kMinListed * step_ms) row.lines.push_back(line);
    }
    std::ranges::stable_sort(row.lines, std::greater(), &HostLine::step_ms);
    row.lines.resize(std::min(row.lines.size(), kMaxLines));
  }
  std::ranges::stable_sort(rows, std::greater(), &HostFunction::step_ms);
  rows.resize(std::min(rows.size(), kMaxFunctions));
  return rows;
}

void describe_steps(const Workload& workload, const RunProfile& run_profile, StepSummary& step) {
  step.timed = static_cast<uint64_t>(run_profile.steps);
  step.median_ms = run_profile.median_ms;
  step.p99_ms = run_profile.p99_ms;
  step.backward_passes = run_profile.backward_passes;
  step.updates = run_profile.updates;
  for (const RunProfile::Step& slow : run_profile.slowest) {
    const SampledStack stack{slow.frames, 1};
    step.slowest.push_back(
        {static_cast<int64_t>(slow.number), slow.ms, slow.phase,
         workload.origins.hottest(run_profile.samples, std::array{&stack}).describe()});
  }
}

}  // namespace

void describe_host(const Workload& workload, const Job& job, const Replay& replay,
                   const GpuPlaces& gpu, Report& report) {
  const RunProfile* run_profile = run_profile_of(workload);
  StackSamples samples;
  PhaseTimes phase_ms;
  if (run_profile != nullptr) describe_steps(workload, *run_profile, report.step);
  if (run_profile != nullptr && run_profile->ms_per_sampled_second() > 0) {
    samples = run_profile->samples;
    const double scale = run_profile->ms_per_sampled_second() / 1e3;
    for (SampledStack& stack : samples.stacks) stack.seconds *= scale;
    const double waits_ms = take_out_waits(samples, replay);
    for (const SampledStack& stack : samples.stacks)
      phase_ms[std::ranges::count(kPhases, stack.phase) > 0 ? std::string_view(stack.phase)
                                                            : "other"] += 1e3 * stack.seconds;
    // A wait belongs to the passes whose kernels it waits for.
    for (const Pass pass : kPasses)
      phase_ms[phase_of(pass)] += waits_ms * gpu.in_pass(pass).gpu_fraction;
  } else {
    samples = stacks_of_frames(workload, job.machine.constants);
    // The profiler's cost is taken out more roughly here than in the step itself.
    const double frames_ms =
        1e3 * sum_over(samples.stacks, [](const SampledStack& stack) { return stack.seconds; });
    for (SampledStack& stack : samples.stacks)
      stack.seconds *= std::min(1.0, share(report.step.real_ms, frames_ms));
    phase_ms = phases_on_critical_path(job, replay);
  }
  report.host = time_by_function(samples, report.step.real_ms);

  const double total_ms = sum_over(phase_ms, [](auto& entry) { return entry.second; });
  for (const std::string_view name : kPhases) {
    const auto* pass = std::ranges::find(kPasses, name, [](Pass one) { return phase_of(one); });
    const GpuShare kernels = pass == kPasses.end() ? GpuShare() : gpu.in_pass(*pass);
    if (phase_ms[name] > 0 || kernels.gpu_ms > 0)
      report.phases.push_back(
          {kernels, std::string(name), report.step.real_ms * share(phase_ms[name], total_ms)});
  }
}

}  // namespace ridgeline
