#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <vector>

#include "base/numbers.h"
#include "base/units.h"
#include "machine/cost/collective.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::slow_network {
namespace {

constexpr size_t kMinCollectives = 3;
constexpr double kSlowGbS = 6;  // sockets stay below this, and RDMA at 100 Gb/s gives twice as much
constexpr double kSoundGbS = 20;  // RDMA at 200 Gb/s

/// The bus bandwidth of a collective that is large enough to show it; otherwise 0.
double bus_gb_s(const Action& action) {
  constexpr double kLargeBytes = 4 << 20;
  const Exchange& exchange = action.exchange;
  // A send waits for its peer, and an all-to-all for the rank with the most tokens.
  if (action.traits.op_class != OpClass::kCommunication || action.bytes < kLargeBytes ||
      exchange.ranks < 2 || exchange.op == Collective::kSendRecv ||
      exchange.op == Collective::kAllToAll)
    return 0;
  return share(wire_bytes(exchange.op, action.bytes, exchange.ranks), action.gpu_ns);
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  // A collective's time holds its wait for other ranks, so only the fastest of several tells. A
  // fast link within a node does not excuse the network, so each size of group has its own.
  std::map<uint32_t, std::vector<double>> rates;
  for (const Op& op : job.program.ops) {
    for (const Action& action : op.actions) {
      if (bus_gb_s(action) > 0) rates[action.exchange.ranks].push_back(bus_gb_s(action));
    }
  }
  std::erase_if(rates, [](auto& group) {
    return group.second.size() < kMinCollectives || std::ranges::max(group.second) > kSlowGbS;
  });
  if (rates.empty()) return std::nullopt;
  const uint32_t ranks = rates.rbegin()->first;
  const double best = std::ranges::max(rates[ranks]);
  Program quick = job.program;
  for (Op& op : quick.ops) {
    for (Action& action : op.actions)
      action.time_scale *=
          bus_gb_s(action) > 0 && action.exchange.ranks == ranks ? best / kSoundGbS : 1;
  }
  return Symptom{
      .cost_ms = saving_ms(job, replay, quick),
      .evidence = fmt::format("large collectives among {} ranks reach {} GB/s at best, as over TCP "
                              "sockets, where InfiniBand or RoCE gives {:g} or more",
                              ranks, format_figure(best), kSoundGbS),
      .how =
          "Run with NCCL_DEBUG=INFO. If it says NET/Socket, check NCCL_IB_DISABLE, NCCL_IB_HCA and "
          "the container's RDMA devices; within a node, check NCCL_P2P_DISABLE."};
}

}  // namespace

const Detector kDetector{"slow-network", detect, Detector::Side::kCollectives};

}  // namespace ridgeline::diagnoses::slow_network
