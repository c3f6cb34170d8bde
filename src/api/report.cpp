#include "ridgeline/report.h"

#include <algorithm>
#include <set>

#include "analysis/analyse.h"
#include "analysis/supplements.h"
#include "analysis/totals.h"
#include "analysis/warnings.h"
#include "api/traces.h"

namespace ridgeline {

Report report(const std::vector<std::string>& paths, const Options& options) {
  const Question question = question_of(options);
  TotalsPool pool;
  Supplements supplements;
  Report lead;
  Claim lead_claim;
  std::vector<RankSummary> ranks;
  std::vector<std::pair<std::string, Warning>> damage;
  const std::vector<Warning> skipped =
      for_each_timeline(paths, options, [&](const Timeline& timeline) {
        if (timeline.is_supplement()) return supplements.add(timeline);
        const Workload workload(timeline);
        const Claim claim = claim_to_lead(workload);
        const bool leads = ranks.empty() || claim > lead_claim;
        Report one = analyse(workload, question, leads);
        ranks.push_back({one.path, timeline.rank, pool.add(timeline), one.step.profiled_ms,
                         one.profiled_time.communication_ms, one.verdict.bound});
        for (const Warning& warning : reading_warnings(timeline, Harm::kLost))
          damage.emplace_back(one.path, warning);
        if (!leads) return;
        lead = std::move(one);
        lead_claim = claim;
      });

  lead.totals = pool.totals();
  ranks.empty() ? supplements.describe_alone(lead) : supplements.join_to(lead);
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
