#include "fixes/update_graphs.h"

#include <span>
#include <utility>

#include "base/lists.h"
#include "base/text.h"
#include "cost/constants.h"
#include "job/editing.h"

namespace ridgeline::fixes::cuda_graphs {
namespace {

constexpr double kMostGradientBytes = 0x1p28;

/// The time before the first op is kept in part, as some of it is the script's own.
void replay(std::span<Op> ops, double host_ns, double kept_before) {
  bool is_open = false;
  for (Op& op : ops) {
    for (Action& action : op.actions) {
      if (action.kind != Action::Kind::kOwnWork || !action.is_timed)
        action.host_ns *= is_open ? 0 : kept_before;
      if (action.kind != Action::Kind::kLaunch) continue;
      action.in_graph = true;
      if (!std::exchange(is_open, true)) action.host_ns = host_ns;
    }
    op.inner_host_ns = 0;
  }
}

bool is_capturable(std::span<const Op> update, std::string_view optimizer) {
  const bool is_fused = any_in(update, [](const Op& op) { return contains(op.name, "fused"); });
  return is_fused || contains_any(optimizer, {"#SGD.", "#Adadelta.", "#RMSprop."});
}

auto named(std::string_view name) {
  return [name](const Op& op) { return op.name == name; };
}

}  // namespace

void capture_updates(Program& program) {
  const auto gradient_bytes = [](const Op& op) {
    return op.stores_gradient && !op.work->writes.empty() ? op.work->writes[0].bytes() : 0;
  };
  if (sum_over(program.ops, gradient_bytes) > kMostGradientBytes) return;
  const auto updates = [](const Op& op) { return op.pass == Pass::kOptimizer; };
  const double weights = tally(program, [](const Op& op) { return op.stores_gradient; }).ops;
  const auto end = program.ops.end();

  for (auto at = program.ops.begin(); at != end;) {
    const auto first = std::find_if(at, end, named("aten::_foreach_norm"));
    at = std::find_if(first, end, named("aten::_foreach_mul_"));
    if (at != end && std::none_of(first, at, updates))
      replay({first, at + 1}, program.host_ns(kGraphedUpdateNs + weights * kGraphedWeightNs), 0.5);
  }
  for (auto at = program.ops.begin(); at != end;) {
    const auto first = std::find_if(at, end, updates);
    at = std::find_if_not(first, end, updates);
    if (const std::span update(first, at); is_capturable(update, program.optimizer))
      replay(update, program.host_ns(kGraphedUpdateNs + weights * kGraphedWeightNs), 0.5);
  }
}

}  // namespace ridgeline::fixes::cuda_graphs
