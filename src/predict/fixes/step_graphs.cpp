#include "predict/fixes/step_graphs.h"

#include <algorithm>
#include <span>
#include <utility>

#include "machine/cost/constants.h"

namespace ridgeline {
namespace {

/// `generate` captures the model alone, from its look-up to its head. Choosing tokens stays eager.
std::span<Op> captured_ops(Program& program) {
  std::vector<Op>& ops = program.ops;
  if (!program.generates()) return ops;
  const auto first = std::find_if(ops.begin(), ops.end(), [](const Op& op) {
    return op.is(OpClass::kEmbedding) || op.is(OpClass::kCompiled);
  });
  const auto end = ops.begin() + static_cast<ptrdiff_t>(program.ops_through_head());
  return first < end ? std::span(first + 1, end) : ops;
}

}  // namespace

bool breaks_graph(const Op& op) {
  return op.has(Action::Kind::kSync) || op.has(Action::Kind::kLoad) || op.uploads();
}

void capture(Program& program) {
  bool opens_graph = true;
  for (Op& op : captured_ops(program)) {
    if (breaks_graph(op)) {
      opens_graph = true;
      continue;
    }
    for (Action& action : op.actions) {
      if (action.kind != Action::Kind::kOwnWork) action.host_ns = 0;
      if (action.kind != Action::Kind::kLaunch) continue;
      action.in_graph = true;
      if (std::exchange(opens_graph, false)) action.host_ns = program.host_ns(kGraphReplayNs);
    }
  }
}

}  // namespace ridgeline
