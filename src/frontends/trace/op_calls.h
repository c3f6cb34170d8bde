#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "decode/timeline/timeline.h"
#include "job/ops/kernel_names.h"
#include "job/ops/work.h"

namespace ridgeline {

/// An op with particular arguments and kernels. A job repeats a few hundred of these.
struct OpVariant {
  StringId name = 0;
  StringId inputs = 0;
  Work work;
  std::optional<bool> uses_tensor_cores;
  std::string_view role;  // in place of a name, if its work comes from a model's description
};

/// One call of an op that launched GPU work of its own, not just through the ops that it called.
struct OpCall {
  uint32_t op = kNone;  // in Timeline::host; kNone if its shapes were recovered
  uint32_t variant = kNone;
  float gpu_ns = 0;  // exact up to 16 ms, and a long trace has a call for nearly every kernel
  uint32_t gpu_events = 0;
};

/// The op that a recovered call took its shapes from.
struct ShapeSource {
  const HostEvent* op = nullptr;
  const HostEvent* events = nullptr;  // among which it nests
};

struct OpCalls {
  std::vector<OpVariant> variants;
  std::vector<OpCall> calls;
  std::vector<uint32_t> call_of_event;  // for each GPU event; kNone if there is none
  std::unordered_map<uint32_t, ShapeSource> shape_sources;  // by call
};

OpCalls find_op_calls(const Timeline& timeline, std::span<const KernelTraits> traits_by_name);

}  // namespace ridgeline
