#pragma once

#include "job/ops/exchange.h"
#include "machine/cost/family.h"
#include "machine/hardware/cluster.h"

namespace ridgeline {

struct Group {
  double gpus = 2;
  double nodes = 1;
  double network_gb_s = 25;  // for each GPU, one way
  double network_hop_ns = 8000;
};

/// So many GPUs of a cluster, each `stride` after the one before.
Group group_on(const Cluster& cluster, double gpus, double stride = 1);

/// The rate at which a GPU reaches its peers in a node; 0 if it must go over PCIe.
double direct_bytes_per_ns(const Gpu& gpu, double gpus);

/// `bytes` is the whole buffer, as nccl-tests counts it. Across nodes, each node first works within
/// itself, and then each GPU passes on its part, by a ring or a tree, whichever is faster.
double collective_ns(Collective op, double bytes, Group group, const Gpu& gpu,
                     const Family& family);

/// What each GPU sends. Over the time, this is nccl-tests' bus bandwidth.
double wire_bytes(Collective op, double bytes, double gpus);

}  // namespace ridgeline
