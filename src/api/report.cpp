#include "ridgeline/report.h"

#include <algorithm>
#include <set>

#include "analysis/analyse.h"
#include "analysis/totals.h"
#include "analysis/warnings.h"
#include "api/traces.h"

namespace ridgeline {
namespace {

/// Ranks share their step; the one that waits least for the others is the one that sets it.
std::pair<bool, double> claim_to_lead(const Report& report) {
  return {!report.kernels.empty(), report.step.profiled_ms - report.profiled_time.communication_ms};
}

}  // namespace

Report report(const std::vector<std::string>& paths, const Options& options) {
  const std::optional<Gpu> gpu = chosen_gpu(options);
  TotalsPool pool;
  Report lead;
  std::vector<RankSummary> ranks;
  std::vector<std::pair<std::string, Warning>> damage;
  const std::vector<Warning> skipped =
      for_each_timeline(paths, options, [&](const Timeline& timeline) {
        Report one = analyse(timeline, gpu);
        ranks.push_back({one.path, timeline.rank, pool.add(timeline), one.step.profiled_ms,
                         one.profiled_time.communication_ms, one.verdict.bound});
        for (const Warning& warning : reading_warnings(timeline, Harm::kLost))
          damage.emplace_back(one.path, warning);
        if (ranks.size() == 1 || claim_to_lead(one) > claim_to_lead(lead)) lead = std::move(one);
      });

  lead.totals = pool.totals();
  lead.warnings.insert(lead.warnings.begin(), skipped.begin(), skipped.end());
  for (const auto& [path, warning] : damage) {
    if (path != lead.path)
      lead.warnings.push_back({warning.id, warning.count, path + ": " + warning.message});
  }
  std::stable_sort(ranks.begin(), ranks.end(),
                   [](const RankSummary& a, const RankSummary& b) { return a.rank < b.rank; });
  std::set<std::optional<int>> numbers;
  for (const RankSummary& rank : ranks) numbers.insert(rank.rank);
  if (numbers.size() < ranks.size()) {
    lead.warnings.push_back({"not-ranks", ranks.size(),
                             "These files are not distinct ranks of one job. Totals pool them; "
                             "report on each by itself for the rest."});
  }
  lead.ranks = std::move(ranks);
  return lead;
}

}  // namespace ridgeline
