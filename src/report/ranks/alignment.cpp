#include "report/ranks/alignment.h"

#include <cmath>
#include <map>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {
namespace {

using Call = RankDigest::Call;

constexpr std::ptrdiff_t kMaxShift = 300;
constexpr std::ptrdiff_t kMaxSamples = 64;
constexpr double kSureSpreadNs = 10'000;
constexpr int64_t kClockErrorNs = 100'000;

/// One rank's collectives of one kind in one group. Its i-th is the series' (i + shift)-th.
struct Run {
  size_t rank = 0;
  std::vector<const Call*> calls;
  std::ptrdiff_t shift = 0;
  int64_t ahead_ns = 0;  // of the first run's clock
};
using Series = std::vector<Run>;

struct Fit {
  int64_t ahead_ns = 0;
  double spread_ns = INFINITY;
};

Fit fit(const Run& first, const Run& run, std::ptrdiff_t shift, std::span<const RankDigest> ranks) {
  const std::ptrdiff_t begin = std::max<std::ptrdiff_t>(0, -shift);
  const std::ptrdiff_t end = std::min(std::ssize(run.calls), std::ssize(first.calls) - shift);
  const RankDigest& ours = ranks[run.rank];
  const RankDigest& theirs = ranks[first.rank];
  const bool has_numbers = ours.facts.has_step_numbers && theirs.facts.has_step_numbers;
  // A few pairs agree by chance.
  if (end - begin <
      (shift == 0 || has_numbers ? 1 : std::max<std::ptrdiff_t>(4, std::ssize(run.calls) / 2)))
    return {};
  const auto gap_ns = [&](std::ptrdiff_t i) {
    return run.calls[size_t(i)]->end_ns - first.calls[size_t(i + shift)]->end_ns;
  };
  std::vector<double> gaps_ns;
  for (std::ptrdiff_t i = begin; i < end; i += 1 + (end - begin) / kMaxSamples) {
    const Call& a = *run.calls[size_t(i)];
    const Call& b = *first.calls[size_t(i + shift)];
    const bool is_even =
        a.exchange.op != Collective::kAllToAll && a.exchange.op != Collective::kSendRecv;
    if (shift != 0 && is_even && a.bytes != b.bytes) return {};
    if (has_numbers && ours.steps[a.step].number != theirs.steps[b.step].number) return {};
    gaps_ns.push_back(static_cast<double>(gap_ns(i)) - static_cast<double>(gap_ns(begin)));
  }
  const double middle_ns = median(gaps_ns);
  const double spread_ns = sum_over(gaps_ns, [&](double ns) { return std::abs(ns - middle_ns); }) /
                           static_cast<double>(gaps_ns.size());
  return {gap_ns(begin) + static_cast<int64_t>(std::clamp(middle_ns, -1e18, 1e18)), spread_ns};
}

/// False if the run has nothing in common with the first.
bool find_shift(const Run& first, Run& run, std::span<const RankDigest> ranks) {
  Fit best = fit(first, run, 0, ranks);
  for (std::ptrdiff_t distance = 1; distance <= kMaxShift && best.spread_ns > kSureSpreadNs;
       ++distance) {
    for (const std::ptrdiff_t shift : {distance, -distance}) {
      const Fit other = fit(first, run, shift, ranks);
      if (other.spread_ns < best.spread_ns / 4) std::tie(best, run.shift) = std::pair(other, shift);
    }
  }
  run.ahead_ns = best.ahead_ns;
  return std::isfinite(best.spread_ns);
}

/// Those whose ends tell most come first.
std::vector<Series> find_series(std::span<const RankDigest> ranks) {
  std::map<std::pair<Collective, uint32_t>, Series> by_key;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const Call& call : ranks[rank].calls) {
      Series& series = by_key[{call.exchange.op, call.exchange.group}];
      if (series.empty() || series.back().rank != rank) series.push_back({rank});
      series.back().calls.push_back(&call);
    }
  }
  std::vector<Series> found;
  for (auto& [key, series] : by_key) {
    const Run first = series[0];
    // Sends with no named peer are a pipeline's, unless every rank makes as many.
    const bool lacks_peers =
        key.first == Collective::kSendRecv && first.calls[0]->exchange.ranks != 2 &&
        any_in(series, [&](const Run& run) { return run.calls.size() != first.calls.size(); });
    Series joined;
    for (Run& run : series) {
      !lacks_peers&& find_shift(first, run, ranks) ? joined.push_back(run)
                                                   : found.push_back({{run.rank, run.calls}});
    }
    if (!joined.empty()) found.push_back(std::move(joined));
  }
  return found;
}

std::vector<int64_t> find_offsets(std::span<const Series> all, size_t ranks) {
  std::vector<int64_t> offsets_ns(ranks);
  std::vector<size_t> clock_of(ranks);  // ranks with the same one are aligned
  for (size_t rank = 0; rank < ranks; ++rank) clock_of[rank] = rank;
  for (const Series& series : all) {
    const size_t first = series[0].rank;
    for (const Run& run : series) {
      const size_t old_clock = clock_of[run.rank];
      if (old_clock == clock_of[first]) continue;
      const int64_t change_ns = offsets_ns[first] + run.ahead_ns - offsets_ns[run.rank];
      for (size_t rank = 0; rank < ranks; ++rank) {
        if (clock_of[rank] != old_clock) continue;
        offsets_ns[rank] += change_ns;
        clock_of[rank] = clock_of[first];
      }
    }
  }
  return offsets_ns;
}

/// Without metadata, several groups' collectives look like one. Members of a real one share a
/// moment.
void add_overlapping(std::vector<MatchedCollective::Member> members,
                     std::vector<MatchedCollective>& found) {
  std::stable_sort(members.begin(), members.end(),
                   [](auto& a, auto& b) { return a.span.end_ns < b.span.end_ns; });
  const size_t before = found.size();
  for (const MatchedCollective::Member& member : members) {
    const bool is_apart =
        found.size() == before ||
        (member.call->exchange.group == 0 &&
         member.span.start_ns > found.back().members[0].span.end_ns + kClockErrorNs &&
         members.size() > 2);
    if (is_apart) found.emplace_back();
    found.back().members.push_back(member);
  }
}

}  // namespace

int64_t MatchedCollective::last_arrival_ns() const {
  return std::max_element(members.begin(), members.end(),
                          [](auto& a, auto& b) { return a.span.start_ns < b.span.start_ns; })
      ->span.start_ns;
}

Alignment align(std::span<const RankDigest> ranks) {
  const std::vector<Series> all = find_series(ranks);
  Alignment alignment{find_offsets(all, ranks.size())};
  for (const Series& series : all) {
    std::map<std::ptrdiff_t, std::vector<MatchedCollective::Member>> by_place;
    for (const Run& run : series) {
      const int64_t offset_ns = alignment.offsets_ns[run.rank];
      std::ptrdiff_t place = run.shift;
      for (const Call* call : run.calls)
        by_place[place++].push_back(
            {run.rank, call, {call->start_ns - offset_ns, call->end_ns - offset_ns}});
    }
    for (auto& [place, members] : by_place)
      add_overlapping(std::move(members), alignment.collectives);
  }
  return alignment;
}

}  // namespace ridgeline
