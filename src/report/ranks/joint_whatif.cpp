#include "report/ranks/joint_whatif.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "frontends/trace/extract.h"
#include "predict/variants.h"
#include "report/ranks/alignment.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

// Whether any rank is missing, which limits what a change may claim, is known only after the last.
enum OutlineOf : size_t { kBefore, kAfter, kAfterIfRanksAreMissing, kRecording };

void slow_kernels(Program& program, double times) {
  for (Op& op : program.ops) {
    for (Action& action : op.actions)
      action.time_scale *= action.traits.op_class < OpClass::kCommunication ? times : 1;
  }
}

}  // namespace

JointWhatIf::JointWhatIf(std::span<const FixChoice> fixes, const Changes& changes,
                         const AnalysisOptions& options)
    : fixes_(fixes), changes_(changes), options_(options) {
  if (changes.slow_rank.empty()) return;
  const char* end = changes.slow_rank.data() + changes.slow_rank.size() -
                    (changes.slow_rank.ends_with('x') ? 1 : 0);
  const auto [equals, fault] =
      std::from_chars(changes.slow_rank.data(), end, slowed_rank_.emplace());
  if (fault != std::errc() || *equals != '=' ||
      std::from_chars(equals + 1, end, slowdown_ = 0).ptr != end ||
      !(slowdown_ >= 0.01 && slowdown_ <= 1000))
    throw Error(
        "--slow-rank takes a rank and how many times as long its kernels take, as in 3=1.5.");
}

bool JointWhatIf::is_needed() const {
  return slowed_rank_ || changes_.cure_rank || changes_.check_replay ||
         (!changes_.gpus && any_in(fixes_, [](const FixChoice& choice) {
           return choice.fix->needs == Needs::kCollectives;
         }));
}

void JointWhatIf::add(const Timeline& timeline) {
  const Workload workload(timeline, options_.serving);
  Job job = timed_job_of(workload, options_);
  RankDigest& digest = ranks_.emplace_back(digest_recording(workload));
  digest.outlines = {outline_step(workload, job.program, job.machine)};
  for (const bool misses_ranks : {false, true}) {
    job.facts.misses_ranks = misses_ranks;
    const Experiment experiment(job, fixes_, changes_);
    Experiment::Run run = experiment.run(scenario_of(experiment, changes_));
    if (slowed_rank_ && timeline.rank == slowed_rank_) slow_kernels(run.job.program, slowdown_);
    digest.outlines.push_back(outline_step(workload, run.job.program, run.job.machine));
  }
  if (changes_.check_replay)
    digest.outlines.push_back(outline_of(lower(extract_recording(workload), job.machine)));
  spans_ns_.push_back(whole_span(timeline).duration_ns());
}

size_t JointWhatIf::place_of(int rank) const {
  const auto found = std::find_if(ranks_.begin(), ranks_.end(), [&](const RankDigest& digest) {
    return digest.facts.rank == rank;
  });
  if (found == ranks_.end() || ranks_.size() < 2)
    throw Error(fmt::format(
        "rank {} and another must be among the traces. Give the folder that holds every rank's.",
        rank));
  return static_cast<size_t>(found - ranks_.begin());
}

std::vector<RankTimes> JointWhatIf::replay(size_t outline, const std::set<size_t>& excused) const {
  std::vector<const Outline*> outlines;
  for (const RankDigest& rank : ranks_) outlines.push_back(&rank.outlines[outline]);
  return replay_together(outlines, excused);
}

void JointWhatIf::correct(WhatIf& result, size_t ranks_given) const {
  if (slowed_rank_) place_of(*slowed_rank_);
  const std::set<size_t> fixed =
      changes_.cure_rank ? std::set{place_of(*changes_.cure_rank)} : std::set<size_t>();
  if (ranks_.size() < 2 ||
      !any_in(ranks_, [](const RankDigest& rank) { return !rank.calls.empty(); }))
    return;
  const std::vector<RankTimes> before = replay(kBefore);
  const bool misses_ranks = ranks_given < ranks_[0].facts.world_size;
  const OutlineOf changed = misses_ranks ? kAfterIfRanksAreMissing : kAfter;
  const std::vector<RankTimes> after = replay(changed, fixed);
  const double ms_per_ns = share(result.before.step_ms, slowest_ns(before, {}));
  for (size_t i = 0; i < ranks_.size(); ++i)
    result.ranks.push_back(
        {ranks_[i].facts.rank, before[i].step_ns * ms_per_ns,
         (fixed.contains(i) ? slowest_ns(after, fixed) : after[i].step_ns) * ms_per_ns});
  if (changes_.check_replay) check_spans(result);
  std::stable_sort(result.ranks.begin(), result.ranks.end(),
                   [](auto& a, auto& b) { return a.rank < b.rank; });

  if (slowed_rank_)
    result.hardware.push_back(
        fmt::format("rank {}'s kernels {:g} times as long", *slowed_rank_, slowdown_));
  if (changes_.cure_rank)
    result.hardware.push_back(fmt::format("rank {} as fast as the rest", *changes_.cure_rank));
  if (result.applied.empty() && result.hardware.empty()) return;
  Outcome& step = result.after;
  const double ratio = share(slowest_ns(after, fixed) * ms_per_ns, step.step_ms);
  for (double* ms : {&step.step_ms, &step.step_ms_range.low, &step.step_ms_range.high,
                     &step.time.compute_ms, &step.time.memory_ms, &step.time.other_kernels_ms,
                     &step.time.communication_ms, &step.time.transfer_ms, &step.time.idle_ms})
    *ms *= ratio;
  for (PathStretch& stretch : step.critical_path) stretch.time_ms *= ratio;
  if (step.power) step.power->energy_j *= ratio;
  std::erase_if(result.assumptions, [](const std::string& line) {
    return line.starts_with("Collectives take as long");
  });
  result.assumptions.push_back(
      fmt::format("{} ranks are replayed together. A collective takes as long as it did on the "
                  "rank that waited least. The breakdown of time is that of the busiest rank.",
                  ranks_.size()));
  if (misses_ranks && changes_.cure_rank) {
    result.assumptions.emplace_back(
        "The ranks that are missing are on time. If one of them is as late, this saves nothing.");
    step.step_ms_range.high =
        std::max(step.step_ms_range.high, slowest_ns(replay(changed), {}) * ms_per_ns);
  }
  constexpr double kNoGain = 0.99;
  if (changes_.cure_rank && slowest_ns(after, fixed) > kNoGain * slowest_ns(replay(changed), {}))
    result.assumptions.push_back(
        fmt::format("Rank {} is no slower than the slowest of the rest once the ranks are in step. "
                    "If it is late in the trace, it began late, or others are as slow.",
                    *changes_.cure_rank));
  result.basis = name_of(Basis::kModelled);
}

void JointWhatIf::check_spans(WhatIf& result) const {
  const Alignment alignment = align(ranks_);
  const auto start_ns = [&](size_t i) {
    return ranks_[i].facts.start_ns - alignment.offsets_ns[i];
  };
  int64_t first_ns = INT64_MAX;
  for (size_t i = 0; i < ranks_.size(); ++i) first_ns = std::min(first_ns, start_ns(i));
  std::vector<Outline> outlines;
  std::vector<const Outline*> pointers;
  outlines.reserve(ranks_.size());
  for (size_t i = 0; i < ranks_.size(); ++i) {
    pointers.push_back(&outlines.emplace_back(ranks_[i].outlines[kRecording]));
    outlines[i].stops[0].duration_ns = Span{first_ns, start_ns(i)}.duration_ns();
  }
  const std::vector<RankTimes> times = replay_together(pointers);
  for (size_t i = 0; i < ranks_.size(); ++i) {
    result.ranks[i].recorded_span_ms = spans_ns_[i] / kNsPerMs;
    result.ranks[i].replayed_span_ms =
        (times[i].end_ns - outlines[i].stops[0].duration_ns) / kNsPerMs;
  }
}

}  // namespace ridgeline
