#include <map>

#include "base/lists.h"
#include "base/numbers.h"
#include "machine/cost/collective.h"
#include "report/ranks/across.h"

namespace ridgeline {

void describe_collectives(std::span<const RankDigest> ranks, const Alignment& alignment,
                          const std::optional<Gpu>& gpu, Report& report) {
  struct Sum {
    CollectiveRow row;
    double wire_bytes = 0;
    double sized_ns = 0;  // the transfers of those with a size
  };
  const double rank_steps = sum_over(
      ranks, [](const RankDigest& rank) { return static_cast<double>(rank.steps.size()); });
  const auto a_step_ms = [&](double ns) { return ns / kNsPerMs / rank_steps; };
  const bool has_all_to_all = any_in(alignment.collectives, [](const MatchedCollective& one) {
    return one.members[0].call->exchange.op == Collective::kAllToAll;
  });
  std::map<std::pair<Collective, uint32_t>, Sum> sums;
  for (const MatchedCollective& collective : alignment.collectives) {
    const int64_t begun_ns = collective.last_arrival_ns();
    for (const auto& [rank, call, span] : collective.members) {
      const Exchange& exchange = call->exchange;
      Sum& sum = sums[{exchange.op, exchange.ranks}];
      const double waiting_ns = Span{span.start_ns, std::min(begun_ns, span.end_ns)}.duration_ns();
      const double transfer_ns = span.duration_ns() - waiting_ns;
      sum.row.calls += 1 / rank_steps;
      sum.row.bytes += call->bytes / rank_steps;
      sum.row.transfer_ms += a_step_ms(transfer_ns);
      sum.row.exposed_ms += a_step_ms(call->exposed_ns);
      if (call->bytes > 0 && exchange.ranks > 1) {
        sum.wire_bytes += wire_bytes(exchange.op, call->bytes, exchange.ranks);
        sum.sized_ns += transfer_ns;
      }
      // With no name from PyTorch, NCCL's all-to-all is a send too, but among many.
      if (exchange.op == Collective::kSendRecv && collective.members.size() <= 2 &&
          (exchange.group != 0 || !has_all_to_all))
        report.communication.pipeline_bubble_ms +=
            a_step_ms(collective.members.size() == 2 ? std::min(waiting_ns, call->exposed_ns)
                                                     : call->exposed_ns);
      if (collective.members.size() == 1) continue;
      sum.row.waiting_ms = sum.row.waiting_ms.value_or(0) + a_step_ms(waiting_ns);
      report.ranks[rank].waiting_ms +=
          waiting_ns / kNsPerMs / static_cast<double>(ranks[rank].steps.size());
    }
  }
  for (auto& [key, sum] : sums) {
    CollectiveRow& row = report.collectives.emplace_back(sum.row);
    row.op = collective_name(key.first);
    if (key.second > 0) row.ranks = key.second;
    if (sum.sized_ns <= 0) continue;
    row.bus_gb_s = sum.wire_bytes / sum.sized_ns;
    if (gpu && gpu->link_gb_s > 0) row.link_fraction = *row.bus_gb_s / gpu->link_gb_s;
  }
  const double waiting_ms = sum_over(
      report.collectives, [](const CollectiveRow& row) { return row.waiting_ms.value_or(0); });
  const double transfer_ms =
      sum_over(report.collectives, [](const CollectiveRow& row) { return row.transfer_ms; });
  if (report.verdict.bound == "communication" && waiting_ms > transfer_ms)
    report.verdict.reason +=
        " Most of that is waiting for other ranks, which a faster network would not shorten.";
  const auto time_ms = [](const CollectiveRow& row) {
    return row.transfer_ms + row.waiting_ms.value_or(0);
  };
  std::stable_sort(report.collectives.begin(), report.collectives.end(),
                   [&](auto& a, auto& b) { return time_ms(a) > time_ms(b); });
}

}  // namespace ridgeline
