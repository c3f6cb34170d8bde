#include <map>

#include "base/lists.h"
#include "base/numbers.h"
#include "machine/cost/collective.h"
#include "report/ranks/across.h"

namespace ridgeline {
namespace {

/// Collectives of one kind and size of group, over all ranks and steps.
struct CollectiveSum {
  double calls = 0;
  double bytes = 0;
  double total_ns = 0;
  double exposed_ns = 0;

  // Of those whose last arrival was seen.
  double whole_calls = 0;
  double waiting_ns = 0;
  double transfer_ns = 0;
  double wire_bytes = 0;
  double sized_ns = 0;  // the transfers of those with a size
};

/// The transfer begins when the last member arrives, which may be one that was not given.
bool has_every_member(const MatchedCollective& collective, bool misses_ranks) {
  const Exchange& exchange = collective.members[0].call->exchange;
  if (exchange.ranks > 0 && collective.members.size() >= exchange.ranks) return true;
  // With no metadata, `ranks` is the size of the job and not of the group.
  return !misses_ranks && exchange.group == 0 && collective.members.size() > 1;
}

CollectiveRow row_of(const CollectiveSum& sum, double rank_steps, const std::optional<Gpu>& gpu) {
  const auto a_step_ms = [&](double ns) { return ns / kNsPerMs / rank_steps; };
  CollectiveRow row{.calls = sum.calls / rank_steps,
                    .bytes = sum.bytes / rank_steps,
                    .total_ms = a_step_ms(sum.total_ns),
                    .exposed_ms = a_step_ms(sum.exposed_ns)};
  if (sum.whole_calls == 0) return row;
  row.waiting_ms = a_step_ms(sum.waiting_ns) * sum.calls / sum.whole_calls;
  row.transfer_ms = a_step_ms(sum.transfer_ns) * sum.calls / sum.whole_calls;
  if (sum.sized_ns <= 0) return row;
  row.bus_gb_s = sum.wire_bytes / sum.sized_ns;
  if (gpu && gpu->link_gb_s > 0) row.link_fraction = *row.bus_gb_s / gpu->link_gb_s;
  return row;
}

std::string_view what_communication_is(std::span<const CollectiveRow> rows) {
  double waiting_ms = 0;
  double transfer_ms = 0;
  double unknown_ms = 0;
  for (const CollectiveRow& row : rows) {
    waiting_ms += row.waiting_ms.value_or(0);
    transfer_ms += row.transfer_ms.value_or(0);
    unknown_ms += row.transfer_ms ? 0 : row.total_ms;
  }
  if (waiting_ms > transfer_ms + unknown_ms)
    return " Most of that is waiting for other ranks, which a faster network would not shorten.";
  return waiting_ms + unknown_ms > transfer_ms
             ? " Without every rank's trace, it is unknown how much of that is waiting for them."
             : "";
}

}  // namespace

void describe_collectives(std::span<const RankDigest> ranks, const Alignment& alignment,
                          bool misses_ranks, const std::optional<Gpu>& gpu, Report& report) {
  const double rank_steps = sum_over(
      ranks, [](const RankDigest& rank) { return static_cast<double>(rank.steps.size()); });
  const bool has_all_to_all = any_in(alignment.collectives, [](const MatchedCollective& one) {
    return one.members[0].call->exchange.op == Collective::kAllToAll;
  });
  std::map<std::pair<Collective, uint32_t>, CollectiveSum> sums;
  for (const MatchedCollective& collective : alignment.collectives) {
    const int64_t begun_ns = collective.last_arrival_ns();
    // Simulated ranks all arrive at once.
    const bool is_whole = report.simulation || has_every_member(collective, misses_ranks);
    for (const auto& [rank, call, span] : collective.members) {
      const Exchange& exchange = call->exchange;
      const double waiting_ns = Span{span.start_ns, std::min(begun_ns, span.end_ns)}.duration_ns();
      report.ranks[rank].waiting_ms +=
          waiting_ns / kNsPerMs / static_cast<double>(ranks[rank].steps.size());
      // With no name from PyTorch, NCCL's all-to-all is a send too, but among many.
      if (exchange.op == Collective::kSendRecv && collective.members.size() <= 2 &&
          (exchange.group != 0 || !has_all_to_all))
        report.communication.pipeline_bubble_ms +=
            (collective.members.size() == 2 ? std::min(waiting_ns, call->exposed_ns)
                                            : call->exposed_ns) /
            kNsPerMs / rank_steps;

      CollectiveSum& sum = sums[{exchange.op, exchange.ranks}];
      ++sum.calls;
      sum.bytes += call->bytes;
      sum.total_ns += span.duration_ns();
      sum.exposed_ns += call->exposed_ns;
      if (!is_whole) continue;
      const double transfer_ns = span.duration_ns() - waiting_ns;
      ++sum.whole_calls;
      sum.waiting_ns += waiting_ns;
      sum.transfer_ns += transfer_ns;
      if (call->bytes > 0 && exchange.ranks > 1) {
        sum.wire_bytes += wire_bytes(exchange.op, call->bytes, exchange.ranks);
        sum.sized_ns += transfer_ns;
      }
    }
  }
  for (const auto& [key, sum] : sums) {
    CollectiveRow& row = report.collectives.emplace_back(row_of(sum, rank_steps, gpu));
    row.op = collective_name(key.first);
    if (key.second > 0) row.ranks = key.second;
  }
  std::ranges::stable_sort(report.collectives, std::greater(), &CollectiveRow::total_ms);
  if (report.verdict.bound == "communication")
    report.verdict.reason += what_communication_is(report.collectives);
}

}  // namespace ridgeline
