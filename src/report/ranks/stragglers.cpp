#include <fmt/core.h>

#include <cmath>
#include <map>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "predict/advice.h"
#include "report/ranks/across.h"

namespace ridgeline {
namespace {

constexpr double kMinLateness = 0.03;  // of a step
constexpr double kBeyondUsual = 2;     // times the lateness of the median rank
constexpr double kExplains = 0.4;      // of the lateness
constexpr double kLowerClock = 0.95;
constexpr size_t kMaxStragglers = 4;

/// A rank is late by as much as it arrives after the median member. Waiting for it delays the
/// others' next collective too, so no lateness is counted twice.
void measure_lateness(std::span<const RankDigest> ranks, const Alignment& alignment,
                      Report& report) {
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    report.ranks[rank].clock_offset_ms = static_cast<double>(alignment.offsets_ns[rank]) / kNsPerMs;
    for (const RankDigest::Step& step : ranks[rank].steps)
      report.ranks[rank].steps.push_back({step.number, step.span_ns / kNsPerMs});
  }
  for (const MatchedCollective& collective : alignment.collectives) {
    // In a pipeline it is the schedule that makes a stage wait.
    if (collective.members.size() <= 2 &&
        collective.members[0].call->exchange.op == Collective::kSendRecv)
      continue;
    std::vector<int64_t> starts_ns;
    for (const MatchedCollective::Member& member : collective.members)
      starts_ns.push_back(member.span.start_ns);
    const auto usual = starts_ns.begin() + (std::ssize(starts_ns) - 1) / 2;
    std::nth_element(starts_ns.begin(), usual, starts_ns.end());
    for (const auto& [rank, call, span] : collective.members) {
      report.ranks[rank].steps[call->step].late_ms +=
          Span{*usual, std::max(*usual, span.start_ns)}.duration_ns() / kNsPerMs;
    }
  }
  // Profilers start at different moments. Lateness that a rank brought into the trace is not the
  // job's.
  std::map<int64_t, std::vector<double>> starts_ms;  // by step
  const auto start_ms = [&](size_t rank, const RankDigest::Step& step) {
    return (static_cast<double>(step.start_ns) - static_cast<double>(alignment.offsets_ns[rank])) /
           kNsPerMs;
  };
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const RankDigest::Step& step : ranks[rank].steps)
      starts_ms[step.number].push_back(start_ms(rank, step));
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    std::vector<RankStep>& steps = report.ranks[rank].steps;
    if (steps.empty()) continue;
    steps[0].late_ms -=
        std::clamp(start_ms(rank, ranks[rank].steps[0]) - median(starts_ms[steps[0].number]), 0.0,
                   steps[0].late_ms);
    report.ranks[rank].late_ms =
        sum_over(steps, [](const RankStep& step) { return step.late_ms; }) /
        static_cast<double>(steps.size());
  }
}

/// The first collective makes the early ranks wait, which in a short trace looks like the job's
/// own.
void note_uneven_start(std::span<const RankDigest> ranks, const Alignment& alignment,
                       Report& report) {
  constexpr double kLargePart = 0.2;               // of the steps together
  std::vector<std::pair<int64_t, int>> starts_ns;  // with the rank
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i].steps.empty() || ranks[i].steps[0].number != ranks[0].steps[0].number) return;
    starts_ns.emplace_back(ranks[i].steps[0].start_ns - alignment.offsets_ns[i],
                           ranks[i].facts.rank.value_or(static_cast<int>(i)));
  }
  const auto [first, last] = std::ranges::minmax(starts_ns);
  const double apart_ms = Span{first.first, last.first}.duration_ns() / kNsPerMs;
  const auto steps = static_cast<double>(ranks[0].steps.size());
  if (apart_ms < kLargePart * steps * report.step.profiled_ms) return;
  report.warnings.insert(
      report.warnings.begin(),
      {"ranks-start-apart", 1,
       fmt::format(
           "Rank {} began the {} recorded step {} after rank {}, and the first collective absorbs "
           "that. It may be only that their profilers started apart: record more steps.",
           last.second, steps == 1 ? "only" : "first", format_ms(apart_ms), first.second)});
  if (report.verdict.bound == "communication")
    report.verdict.reason += fmt::format(
        " The ranks began the trace {} apart, so record more steps before acting on this.",
        format_ms(apart_ms));
}

/// How long in a step all others wait for each rank alone. It shows a straggler among ranks that
/// are all uneven.
std::vector<double> time_as_the_last(std::span<const RankDigest> ranks,
                                     const Alignment& alignment) {
  std::vector<double> alone_ms(ranks.size());
  for (MatchedCollective collective : alignment.collectives) {
    std::vector<MatchedCollective::Member>& members = collective.members;
    if (members.size() < 2) continue;
    std::partial_sort(members.begin(), members.begin() + 2, members.end(),
                      [](auto& a, auto& b) { return a.span.start_ns > b.span.start_ns; });
    alone_ms[members[0].rank] +=
        Span{members[1].span.start_ns, members[0].span.start_ns}.duration_ns() / kNsPerMs /
        static_cast<double>(ranks[members[0].rank].steps.size());
  }
  return alone_ms;
}

template <typename Measure>
double median_of_others(std::span<const RankDigest> ranks, size_t rank, Measure measure) {
  std::vector<double> values;
  for (size_t other = 0; other < ranks.size(); ++other) {
    if (other != rank && !ranks[other].steps.empty()) values.push_back(measure(other));
  }
  return median(values);
}

Straggler explain(std::span<const RankDigest> ranks, size_t rank, double late_ms) {
  const auto own_and_usual_ms = [&](double RankDigest::Step::*member) {
    const auto mean_ms = [&](size_t of) {
      return sum_over(ranks[of].steps, [&](const RankDigest::Step& step) { return step.*member; }) /
             kNsPerMs / static_cast<double>(ranks[of].steps.size());
    };
    return std::pair(mean_ms(rank), median_of_others(ranks, rank, mean_ms));
  };
  const auto [kernel_ms, usual_kernel_ms] = own_and_usual_ms(&RankDigest::Step::kernel_ns);
  const auto [input_ms, usual_input_ms] = own_and_usual_ms(&RankDigest::Step::input_ns);
  const double mhz = ranks[rank].facts.sm_mhz;
  const double usual_mhz =
      median_of_others(ranks, rank, [&](size_t of) { return ranks[of].facts.sm_mhz; });
  const int number = ranks[rank].facts.rank.value_or(static_cast<int>(rank));

  if (std::max(kernel_ms - usual_kernel_ms, input_ms - usual_input_ms) < kExplains * late_ms) {
    const double usual_fault_ms =
        median_of_others(ranks, rank, [&](size_t of) { return ranks[of].facts.host_fault_ms; });
    return {
        number, "host",
        ranks[rank].facts.host_fault_ms - usual_fault_ms >= kExplains * late_ms
            ? "On this rank " + ranks[rank].host_fault
            : "Its kernels and its loader take no longer than the others', so its CPU is slower or "
              "does more. Look for logging, garbage collection or shared cores.",
        late_ms};
  }
  if (input_ms - usual_input_ms > kernel_ms - usual_kernel_ms)
    return {number, "input",
            fmt::format("Its input takes {} per step, against {}. Look at its disk, its loader's "
                        "workers and its share of the data.",
                        format_ms(input_ms), format_ms(usual_input_ms)),
            late_ms};
  const std::string kernels = fmt::format("Its kernels take {} per step, against {}",
                                          format_ms(kernel_ms), format_ms(usual_kernel_ms));
  if (mhz > 0 && mhz < kLowerClock * usual_mhz)
    return {number, "throttling",
            fmt::format("{}, at {} MHz against {}. Check its cooling and its power limit.", kernels,
                        format_count(mhz), format_count(usual_mhz)),
            late_ms};
  return {number, "slower-kernels",
          kernels + ". Balance the ranks' work, or check the GPU with `ridgeline probe`.", late_ms};
}

/// The step of the slowest rank, with each one's outline of that number.
double joined_step_ns(std::span<const RankDigest> ranks, size_t outline,
                      const std::set<size_t>& fixed = {}) {
  std::vector<const Outline*> outlines;
  std::set<size_t> excused;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (ranks[rank].outlines.empty()) continue;
    if (fixed.contains(rank)) excused.insert(outlines.size());
    outlines.push_back(&ranks[rank].outlines[outline]);
  }
  return slowest_ns(replay_together(outlines, excused), excused);
}

}  // namespace

void find_stragglers(std::span<const RankDigest> ranks, const Alignment& alignment,
                     bool misses_ranks, Report& report) {
  measure_lateness(ranks, alignment, report);
  note_uneven_start(ranks, alignment, report);
  const double before_ns = joined_step_ns(ranks, 0);
  if (before_ns <= 0) return;
  const auto predict = [&](double after_ns, double& step_ms, Range& range) {
    constexpr double kUncertaintyOfSaving = 0.3;
    step_ms = report.step.real_ms * after_ns / before_ns;
    const double uncertainty_ms =
        kUncertaintyOfSaving * std::min(step_ms, std::abs(report.step.real_ms - step_ms));
    range = {report.step.real_ms_range.low * after_ns / before_ns - uncertainty_ms,
             report.step.real_ms_range.high * after_ns / before_ns + uncertainty_ms};
  };

  const std::vector<double> alone_ms = time_as_the_last(ranks, alignment);
  std::vector<size_t> late;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto stands_out = [&](auto measure) {
      return measure(rank) > std::max(kMinLateness * report.ranks[rank].profiled_ms,
                                      kBeyondUsual * median_of_others(ranks, rank, measure));
    };
    const auto late_ms = [&](size_t of) { return report.ranks[of].late_ms; };
    if (stands_out(late_ms) || (alone_ms[rank] > late_ms(rank) / 2 && stands_out([&](size_t of) {
                                  return std::min(alone_ms[of], late_ms(of));
                                })))
      late.push_back(rank);
  }
  std::stable_sort(late.begin(), late.end(), [&](size_t a, size_t b) {
    return report.ranks[a].late_ms > report.ranks[b].late_ms;
  });
  late.resize(std::min(late.size(), kMaxStragglers));
  std::set<size_t> fixed;
  for (const size_t rank : late) {
    fixed.insert(rank);
    Straggler& straggler =
        report.stragglers.emplace_back(explain(ranks, rank, report.ranks[rank].late_ms));
    predict(joined_step_ns(ranks, 0, fixed), straggler.step_ms, straggler.step_ms_range);
    if (!misses_ranks) continue;
    // A missing rank may be just as late, and then the remedy saves nothing.
    straggler.evidence += " The missing ranks are assumed to be on time.";
    straggler.step_ms_range.high = std::max(straggler.step_ms_range.high, report.step.real_ms);
  }

  append(report.fixes, std::exchange(report.not_worth_it, {}));
  size_t outline = 0;
  for (const Fix* fix : collective_fixes()) {
    ++outline;
    for (RankedFix& ranked : report.fixes) {
      if (ranked.id == fix->id)
        predict(joined_step_ns(ranks, outline), ranked.step_ms, ranked.step_ms_range);
    }
  }
  rank_fixes(report);
}

}  // namespace ridgeline
