// What an operator's schema says about it, whatever its arguments.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

namespace ridgeline::replay {

/// Any other may have effects on the host, or work on streams of its own.
bool is_aten(const c10::OperatorHandle& op);

/// Whether the engine need not see an ATen operator. That is so if it touches no data, as a view
/// does not, or if it is made of other operators, which the engine then sees.
bool is_transparent(const c10::OperatorHandle& op);

/// Of an ATen operator.
struct Traits {
  /// Which operands it takes from the host with a blocking copy, if its first is on the device.
  enum class HostOperands { kNone, kSource, kIndicesAndNumber };

  HostOperands host_operands = HostOperands::kNone;
  /// Whether it is `_to_copy`, whose moves from the host come to the engine by another way.
  bool moves = false;
  /// Whether a call may be owed, if a run of it then shows nothing against that.
  bool may_be_owed = false;
  /// Whether the layouts of its results follow from those of its operands.
  bool has_static_results = false;
  bool is_random = false;
  /// Roughly how many it makes, and so what a graph spares.
  size_t launches = 1;
  /// By argument.
  std::vector<bool> writes;
  /// For fused attention, which hands its dropout's seed from forward to backward on the CPU,
  /// unless it is being captured. It can be owed if this argument is zero, as the seed is unread.
  std::optional<size_t> dropout_argument;

  static Traits of(const c10::OperatorHandle& op);
};

/// Whether an argument or a result is such a seed.
bool is_dropout_seed(const c10::Argument& argument);

}  // namespace ridgeline::replay
