#include "report/ranks/digest.h"

#include <fmt/core.h>

#include <map>

#include "base/coverage.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "frontends/trace/kernel_clock.h"
#include "frontends/trace/usual_step.h"
#include "machine/simulator/replayed_step.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/verdict.h"
#include "report/recorded_step.h"
#include "report/warnings.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxSteps = 100;
constexpr size_t kMaxCalls = 8000;  // no further step is begun

void add_steps(const Workload& workload, RankDigest& digest) {
  const Timeline& timeline = workload.timeline;
  std::vector<Span> loads;
  for (const HostEvent& event : timeline.host) {
    if (is_data_loader(timeline, event)) loads.push_back(event);
  }
  const KernelClock clock(workload);
  Coverage on_host;
  for (const Step& step : workload.steps.list) {
    const auto place = static_cast<uint32_t>(digest.steps.size());
    if (place == kMaxSteps || digest.calls.size() >= kMaxCalls) break;
    RankDigest::Step& summary = digest.steps.emplace_back(
        RankDigest::Step{step.number.value_or(place), timeline.origin_ns + step.host.start_ns,
                         step.host.duration_ns()});
    for (const uint32_t index : step.gpu_events) {
      const KernelTraits& traits = workload.traits(timeline.gpu[index]);
      if (traits.op_class < OpClass::kCommunication)
        summary.kernel_ns += timeline.gpu[index].duration_ns();
      if (traits.is_upload) summary.input_ns += timeline.gpu[index].duration_ns();
    }
    for (const Span& load : loads)
      summary.input_ns += step.host.holds(load.start_ns) ? load.duration_ns() : 0;
    for (const CollectiveCall& call : workload.collectives) {
      // One that was launched before the trace belongs to an earlier step.
      const bool is_earlier = call.gpu_event != kNone && !step.gpu_events.empty() &&
                              timeline.gpu[call.gpu_event].launch == kNone &&
                              timeline.gpu[step.gpu_events[0]].launch != kNone;
      if (is_earlier || !step.host.holds(call.issued_ns)) continue;
      digest.calls.push_back(
          {{timeline.origin_ns + call.start_ns, timeline.origin_ns + call.end_ns},
           call.exchange,
           call.bytes,
           // Gloo's threads work on several at once.
           std::max(0.0, (call.gpu_event == kNone ? on_host.add(call) : call.duration_ns()) -
                             clock.within(call)),
           place});
    }
  }
}

std::vector<RankDigest::Line> costliest_lines(const RunProfile& profile) {
  constexpr size_t kMaxLines = 32;
  const std::vector<SampledFrame>& frames = profile.samples.frames;
  std::map<uint32_t, double> seconds;  // by frame
  for (const SampledStack& stack : profile.samples.stacks) {
    const auto own = std::find_if(stack.frames.rbegin(), stack.frames.rend(),
                                  [&](uint32_t frame) { return !frames[frame].is_plumbing(); });
    if (own != stack.frames.rend()) seconds[*own] += stack.seconds;
  }
  const double ms_per_second = profile.ms_per_sampled_second();
  std::vector<RankDigest::Line> lines;
  for (const auto& [number, sampled_s] : seconds) {
    const SampledFrame& frame = frames[number];
    lines.push_back({fmt::format("{}({}): {}", frame.file, frame.line, frame.function),
                     sampled_s * ms_per_second});
  }
  std::ranges::stable_sort(lines, std::greater(), &RankDigest::Line::step_ms);
  lines.resize(std::min(lines.size(), kMaxLines));
  return lines;
}

/// With no graph to say what waits for what, each thing waits for the last collective to have
/// ended.
Outline outline_as_recorded(const Workload& workload) {
  const Span step = workload.steps.list[workload.steps.list.size() / 2].host;
  std::vector<CollectiveCall> calls;
  std::copy_if(workload.collectives.begin(), workload.collectives.end(), std::back_inserter(calls),
               [&](const CollectiveCall& call) { return step.holds(call.issued_ns); });
  calls.resize(std::min(calls.size(), kMaxCalls));
  calls.push_back({{step.end_ns, step.end_ns}});
  Outline outline{{{}}};
  const auto last = static_cast<uint32_t>(calls.size());
  for (uint32_t stop = 1; stop <= last; ++stop) {
    const CollectiveCall& call = calls[stop - 1];
    outline.stops.push_back(
        {call.duration_ns(), stop == last ? std::nullopt : std::optional(call.exchange)});
    uint32_t from = stop - 1;
    // The step waits for its last collective, though a worker thread may note the end after it.
    while (stop < last && from > 0 && calls[from - 1].end_ns > call.start_ns) --from;
    const double lag_ns = std::max(
        0.0, Span{from == 0 ? step.start_ns : calls[from - 1].end_ns, call.start_ns}.duration_ns());
    outline.links.push_back({stop, from, 0, lag_ns});
    if (from == 0) outline.links.push_back({stop, last, 1, lag_ns});
  }
  return outline;
}

}  // namespace

std::vector<const Fix*> collective_fixes() {
  std::vector<const Fix*> fixes;
  for (const Fix* fix : all_fixes()) {
    if (fix->needs == Needs::kCollectives) fixes.push_back(fix);
  }
  return fixes;
}

Outline outline_step(const Workload& workload, const Program& program, const Machine& machine) {
  const bool is_on_host =
      !workload.collectives.empty() && workload.collectives[0].gpu_event == kNone;
  return is_on_host ? outline_as_recorded(workload) : outline_of(Replay(program, machine).graph());
}

RankDigest digest_recording(const Workload& workload) {
  const Timeline& timeline = workload.timeline;
  const auto [has_gpu, score_ms] = score_rank(workload);
  RankDigest digest{
      .path = timeline.path,
      .facts = {.rank = timeline.rank,
                .world_size = timeline.world_size,
                .has_gpu = has_gpu,
                .has_step_numbers = workload.steps.list[0].number.has_value(),
                .is_recording = timeline.recording.has_value(),
                .score_ms = score_ms,
                .profiled_ms = summarise_steps(workload).profiled_ms,
                .sm_mhz = timeline.recording ? timeline.recording->sm_mhz.value_or(0) : 0,
                .start_ns = timeline.origin_ns + whole_span(timeline).start_ns},
      .damage = reading_warnings(timeline, Severity::kLost)};
  digest.facts.exposed_ms = digest.facts.profiled_ms - score_ms;
  if (timeline.run_profile) digest.lines = costliest_lines(*timeline.run_profile);
  if (!workload.collectives.empty()) add_steps(workload, digest);
  // Gloo's collectives are the host's, and no kernel's time shows them.
  if (!has_gpu)
    digest.facts.exposed_ms =
        share(sum_over(digest.calls, [](const RankDigest::Call& call) { return call.exposed_ns; }),
              kNsPerMs * static_cast<double>(digest.steps.size()));
  return digest;
}

RankDigest digest_rank(const Workload& workload, const AnalysisOptions& options) {
  RankDigest digest = digest_recording(workload);
  digest.totals = busy_time(workload.timeline);
  const Job job = timed_job_of(workload, options);
  const Replay replay(job.program, job.machine);
  digest.bound = judge(job, replay, split_time(replay)).bound;
  if (workload.collectives.empty()) return digest;
  for (const Symptom& symptom : find_host_symptoms(job, replay)) {
    if (symptom.bound.empty() || symptom.bound == "sync" ||
        symptom.cost_ms <= digest.facts.host_fault_ms)
      continue;
    digest.facts.host_fault_ms = symptom.cost_ms;
    digest.host_fault = symptom.evidence + (symptom.place.empty() ? "" : ": " + symptom.place) +
                        ". " + symptom.how.text;
  }
  digest.outlines.push_back(outline_step(workload, job.program, job.machine));
  for (const Fix* fix : collective_fixes()) {
    Job changed = job;
    changed.facts.misses_ranks = false;  // the leading rank's report declines the fix if any are
    const bool applies = apply_fix({fix}, changed).changed_program();
    digest.outlines.push_back(applies ? outline_step(workload, changed.program, job.machine)
                                      : digest.outlines[0]);
  }
  return digest;
}

}  // namespace ridgeline
