#pragma once

#include <cstdint>

#include "cost/family.h"

namespace ridgeline {

enum class Collective : uint8_t { kAllReduce, kAllGather, kReduceScatter, kAllToAll, kSendRecv };

struct Group {
  double gpus = 2;
  double nodes = 1;
  double network_gb_s = 25;  // for each GPU, one way
};

/// `bytes` is the whole buffer, as nccl-tests counts it. Across nodes, each node first works within
/// itself, and then each GPU passes on its part.
double collective_ns(Collective op, double bytes, Group group, const Gpu& gpu,
                     const Family& family);

}  // namespace ridgeline
