#include "machine/cost/collective.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"

namespace ridgeline {
namespace {

constexpr double kNetworkShare = 0.85;
constexpr double kUsualPcieGbS = 32;
constexpr double kFifthPcieGbS = 64;
constexpr double kUsualNvlinkGbS = 300;

double passes(Collective op) { return op == Collective::kAllReduce ? 2 : 1; }

double within_node_ns(Collective op, double bytes, double gpus, const Gpu& gpu,
                      const Family& family) {
  if (gpus <= 1) return 0;
  const bool is_ring = op != Collective::kAllToAll && op != Collective::kSendRecv;
  const double hops = is_ring ? passes(op) * (gpus - 1) : 0;
  const double sent = wire_bytes(op, bytes, gpus);
  const double floor_ns = is_ring ? family.collective_floor_ns + hops * family.collective_hop_ns
                                  : family.all_to_all_floor_ns;
  const double link = direct_bytes_per_ns(gpu, gpus);
  if (link == 0) {
    // Beyond a pair, all traffic shares the host's bridges.
    const double bus = gpu.link.ends_with("bridge") ? kFifthPcieGbS
                       : gpu.link_gb_s > 0          ? gpu.link_gb_s
                                                    : kUsualPcieGbS;
    return floor_ns + sent / (0.62 * bus * std::pow(2 / gpus, 1.8));
  }
  double share = family.collective_share * (is_ring ? 1 : family.all_to_all_share) *
                 std::pow(family.collective_pair_share, 2 / gpus);
  if (op == Collective::kAllReduce && gpus > 4) share *= family.switch_reduce_share;
  const double small_ns = sent / (link * family.collective_small_share);
  const double large_ns = family.collective_large_ns + hops * family.collective_large_hop_ns +
                          (sent + std::sqrt(sent * family.collective_ramp_bytes)) / (link * share);
  return floor_ns + std::min(small_ns, large_ns);
}

}  // namespace

Group group_on(const Cluster& cluster, double gpus, double stride) {
  const double in_node =
      std::clamp(std::floor(cluster.gpus_per_node / stride), 1.0, std::max(1.0, gpus));
  return {gpus, std::ceil(gpus / in_node), cluster.network_gb_s,
          cluster.network_latency_us * kNsPerUs};
}

double direct_bytes_per_ns(const Gpu& gpu, double gpus) {
  constexpr double kMeshPeers = 7;
  const bool is_beyond_bridge =
      gpu.link.ends_with("bridge") && gpu.linked_gpus > 0 && gpus > gpu.linked_gpus;
  if (gpu.link.empty() || gpu.link.starts_with("pcie") || is_beyond_bridge) return 0;
  const double link = gpu.link_gb_s > 0 ? gpu.link_gb_s : kUsualNvlinkGbS;
  // AMD's boards have no switch: a GPU has a link to each peer, and a smaller group leaves some
  // idle.
  return gpu.link == "xgmi" ? link * std::min(1.0, (gpus - 1) / kMeshPeers) : link;
}

double wire_bytes(Collective op, double bytes, double gpus) {
  return op == Collective::kSendRecv || op == Collective::kBroadcast
             ? bytes
             : passes(op) * bytes * (gpus - 1) / gpus;
}

double collective_ns(Collective op, double bytes, Group group, const Gpu& gpu,
                     const Family& family) {
  if (group.nodes <= 1) return within_node_ns(op, bytes, group.gpus, gpu, family);
  const double local = std::max(1.0, group.gpus / group.nodes);
  const bool is_direct = op == Collective::kAllToAll || op == Collective::kSendRecv;
  const double own_bytes = is_direct ? bytes : bytes / local;
  const double bytes_per_ns = group.network_gb_s * kNetworkShare;
  const double ring_ns = (is_direct ? 1 : passes(op) * (group.nodes - 1)) * group.network_hop_ns +
                         wire_bytes(op, own_bytes, group.nodes) / bytes_per_ns;
  const double tree_ns = passes(op) * (std::ceil(std::log2(group.nodes)) * group.network_hop_ns +
                                       own_bytes / bytes_per_ns);
  const double local_ns = op == Collective::kSendRecv
                              ? family.all_to_all_floor_ns
                              : within_node_ns(op, bytes, local, gpu, family);
  return family.collective_floor_ns + overlapped(std::min(ring_ns, tree_ns), local_ns, 2);
}

}  // namespace ridgeline
