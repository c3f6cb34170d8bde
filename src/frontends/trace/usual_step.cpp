#include "frontends/trace/usual_step.h"

#include <cmath>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "frontends/trace/calibration.h"
#include "frontends/trace/extract.h"
#include "frontends/trace/op_context.h"
#include "frontends/trace/run_profile_fit.h"
#include "frontends/trace/tensor_inference.h"
#include "frontends/trace/uneven_steps.h"
#include "job/replanning.h"
#include "predict/parallel/scale_out.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxStepsReplayed = 5;
constexpr double kLongStall = 0.1;  // of a step
constexpr double kSustainedAfterNs = 500e6;
constexpr double kMaxEarlyThrottle = 1.15;

/// Steps that launch about as much as the median one, spread over the trace.
std::vector<const Step*> usual_steps(const std::vector<Step>& steps) {
  std::vector<double> sizes;
  sizes.reserve(steps.size());
  for (const Step& step : steps) sizes.push_back(static_cast<double>(step.gpu_events.size()));
  std::sort(sizes.begin(), sizes.end());
  const double usual = sizes[sizes.size() / 2];
  std::vector<const Step*> alike;
  for (const Step& step : steps) {
    if (std::abs(static_cast<double>(step.gpu_events.size()) - usual) <= 0.1 * usual)
      alike.push_back(&step);
  }
  const size_t count = std::min(alike.size(), kMaxStepsReplayed);
  std::vector<const Step*> chosen;
  for (size_t i = 0; i < count; ++i)
    chosen.push_back(alike[(2 * i + 1) * alike.size() / (2 * count)]);
  return chosen;
}

/// Workers deliver in bursts, so one step says little. If the host waits long for them on average
/// even when the profiler has slowed it, they set the pace, and the recorded step is their period.
void read_loader_pace(const Workload& workload, Program& program) {
  if (!program.loader.has_workers) return;
  const Timeline& timeline = workload.timeline;
  const std::vector<Step>& steps = workload.steps.list;
  const Span window{steps.front().host.start_ns, steps.back().host.end_ns};
  std::vector<double> waits_ns;
  for (const HostEvent& event : timeline.host) {
    if (window.holds(event.start_ns) && is_data_loader(timeline, event))
      waits_ns.push_back(event.duration_ns());
  }
  if (sum_over(waits_ns, [](double ns) { return ns; }) < kLongStall * window.duration_ns()) return;
  program.loader.period_ns = window.duration_ns() / static_cast<double>(steps.size());
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      if (action.kind == Action::Kind::kLoad)
        action.host_ns = std::min(action.host_ns, kCollectBatchNs);
    }
  }
}

/// The clock may have begun to fall within a short trace. Its first matmuls show by how much.
double throttle_since_start(const Workload& workload, const Program& program) {
  std::vector<std::string_view> names;
  double step_ns = 0;
  for (const Op& op : program.ops) {
    for (const Action& action : op.actions) {
      if (!is_matrix_class(action.traits.op_class)) continue;
      names.push_back(action.name);
      step_ns += action.gpu_ns;
    }
  }
  double first_ns = 0;
  for (const GpuEvent& event : workload.timeline.gpu) {
    if (names.empty()) break;
    if (!workload.is_on_device(event) || !is_matrix_class(workload.traits(event).op_class))
      continue;
    const auto same = std::find(names.begin(), names.end(), workload.timeline.names[event.name]);
    if (same == names.end()) return 1;
    names.erase(same);
    first_ns += event.duration_ns();
  }
  return program.shapes_vary ? 1 : std::max(1.0, share(step_ns, first_ns));
}

/// Neither its kernels nor its host were measured.
void mark_simulated(const Recording& recording, const Machine& machine, Program& program) {
  program.host_uncertainty = kUnrecordedHostUncertainty;
  program.loader.period_ns = recording.batch_period_ms.value_or(0) * kNsPerMs;
  if (recording.pause_ms > 0)
    program.pauses.push_back({Pause::Kind::kOtherCode, *recording.pause_ms * kNsPerMs});
  for (Op& op : program.ops) {
    for (Action& action : op.actions) action.uncertainty = kUnrecordedUncertainty;
  }
  if (program.world_size > 1) add_unrecorded_waits(program, machine, program.world_size);
}

}  // namespace

std::optional<MeasuredStep> measured_step(const Workload& workload,
                                          std::optional<double> given_ms) {
  if (given_ms) return MeasuredStep{*given_ms, {*given_ms, *given_ms}};
  if (const RunProfile* run_profile = run_profile_of(workload)) {
    const double ms = run_profile->mean_ms;
    return MeasuredStep{ms,
                        {std::max(0.0, ms - run_profile->spread_ms), ms + run_profile->spread_ms}};
  }
  const Timeline& timeline = workload.timeline;
  if (!workload.is_as_timed || !timeline.recording || !(timeline.recording->step_ms > 0))
    return std::nullopt;
  const Recording& recording = *timeline.recording;
  const double ms = *recording.step_ms;
  return MeasuredStep{ms,
                      {recording.step_ms_low.value_or(ms), recording.step_ms_high.value_or(ms)}};
}

Program real_step(const Workload& workload, const Machine& machine,
                  std::optional<double> true_step_ms) {
  const UnevenSteps uneven(workload);
  const std::vector<Step> quick = uneven.quick_steps();
  const std::vector<const Step*> steps = usual_steps(quick);
  std::vector<std::pair<double, const Step*>> candidates(steps.size());
  std::vector<double> flops(steps.size());
  parallel_for(steps.size(), [&](size_t i) {
    const Origins origins(workload.timeline);
    const Program program = extract_real_step(workload, origins, *steps[i], machine);
    flops[i] = sum_over(program.ops, [](const Op& op) {
      return is_matrix_class(op.work->op_class) ? op.work->flop : 0;
    });
    candidates[i] = {Replay(program, machine).step_ms(), steps[i]};
  });
  std::sort(candidates.begin(), candidates.end(),
            [](auto& a, auto& b) { return a.first < b.first; });
  // Extracted again, since to keep every long step would take a large part of all the memory.
  const Step& usual = *candidates[(candidates.size() - 1) / 2].second;
  Program program = extract_real_step(workload, workload.origins, usual, machine);
  program.shapes_vary = quantile(flops, 1) > quantile(flops, 0) * (1 + 1e-9);
  program.is_whole_trace = workload.steps.source == StepSource::kWholeTrace;
  note_context(workload, program);
  infer_tensor_ids(program);
  note_overheads(workload, uneven.overheads(), usual, program);
  program.shapes_vary |= !program.is_whole_trace && any_in(program.ops, is_replanned);
  // A cache that grows shows in any two passes, even if only one of them is a usual step.
  program.shapes_vary |= usual.batch && workload.served.engine == "Transformers" &&
                         any_in(workload.served.list, [&](const Step& step) {
                           return step.batch->cached_tokens != usual.batch->cached_tokens;
                         });
  read_loader_pace(workload, program);
  // A timing, or the loader's pace, is a mean that holds the slow steps already.
  if (program.loader.period_ns == 0 && !measured_step(workload, true_step_ms))
    uneven.average_into(program, usual);
  if (workload.timeline.is_simulated())
    mark_simulated(*workload.timeline.recording, machine, program);
  // A long trace was recorded at the sustained clock already.
  const bool is_sustained = !workload.timeline.is_simulated() &&
                            whole_span(workload.timeline).duration_ns() > kSustainedAfterNs;
  for (int round = 0; is_sustained && round < 4; ++round) {
    const double throttle = Replay(program, machine).throttle();
    if (std::abs(std::exchange(program.recorded_throttle, throttle) - throttle) < 1e-12) break;
  }
  if (const double throttle = is_sustained ? 1 : Replay(program, machine).throttle(); throttle > 1)
    program.recorded_throttle =
        std::min(throttle_since_start(workload, program), kMaxEarlyThrottle);
  if (true_step_ms) {
    calibrate(program, machine, {.step_ms = *true_step_ms, .must_fit = true});
  } else if (run_profile_of(workload) != nullptr) {
    fit_to_run_profile(workload, usual, machine, program);
  } else if (const auto measured = measured_step(workload, std::nullopt)) {
    calibrate(program, machine,
              {.step_ms = measured->ms,
               .model_call_ms = workload.timeline.recording->model_call_ms,
               .profiled_ms = usual.host.duration_ns() / kNsPerMs});
  }
  return program;
}

}  // namespace ridgeline
