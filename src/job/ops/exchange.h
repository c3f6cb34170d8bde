#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "job/ops/tensor.h"

namespace ridgeline {

enum class Collective : uint8_t {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kSendRecv,
  kBroadcast
};

std::string_view collective_name(Collective op);
/// From the name of a kernel, an op or an annotation, in any library's spelling.
std::optional<Collective> collective_in(std::string_view name);

/// What one collective does, and among whom.
struct Exchange {
  Collective op = Collective::kAllReduce;
  Dtype dtype = Dtype::kUnknown;
  uint32_t group = 0;  // the same in every member; 0 if the trace does not say
  uint32_t ranks = 0;  // 0 if unknown
};

/// A group's number from text that its members share. It is the same in every process.
uint32_t group_number(std::string_view text, uint32_t seed = 0);

/// What a newer profiler notes on a collective's kernel.
struct ExchangeNote {
  uint32_t correlation = 0;
  Exchange exchange;
  std::optional<int> peer;  // of a send or a receive
};

}  // namespace ridgeline
