#include "job/replanning.h"

#include <algorithm>

#include "base/text.h"

namespace ridgeline {
namespace {

bool awaits_trial(const Action& action) {
  return action.kind == Action::Kind::kSync && action.overhead != Overhead::kBlocking;
}

/// The search times each candidate, so what follows its last wait is the op itself.
void drop_trials(Op& op) {
  const auto end = std::find_if(op.actions.rbegin(), op.actions.rend(), awaits_trial).base();
  const auto is_trial = [](const Action& action) {
    return action.kind == Action::Kind::kLaunch || action.kind == Action::Kind::kSync;
  };
  op.actions.erase(std::remove_if(op.actions.begin(), end, is_trial), end);
}

}  // namespace

bool is_replanned(const Op& op) {
  constexpr double kMinPlanNs = 10e6;
  constexpr std::ptrdiff_t kMinTrials = 3;
  return op.launches() &&
         contains_any(op.name, {"cudnn_attention", "cudnn_convolution", "convolution_backward"}) &&
         (op.inner_host_ns > kMinPlanNs ||
          std::ranges::count_if(op.actions, awaits_trial) >= kMinTrials);
}

double drop_plans(Program& program, std::string_view of_ops) {
  constexpr double kPlannedNs = 100'000;
  double dropped_ns = 0;
  bool empties_cache = false;
  for (Op& op : program.ops) {
    if (!is_replanned(op) || !contains(op.name, of_ops)) continue;
    dropped_ns += op.host_ns() + op.gpu_ns();
    empties_cache |=
        op.has(Action::Kind::kAllocate) && std::ranges::any_of(op.actions, awaits_trial);
    drop_trials(op);
    const double kept = std::min(1.0, kPlannedNs / op.host_ns());
    for (Action& action : op.actions) action.host_ns *= kept;
    op.inner_host_ns = 0;
    dropped_ns -= op.host_ns() + op.gpu_ns();
  }
  // A search ends by emptying the allocator's cache, which the ops after it must fill again.
  for (Op& op : program.ops) {
    if (!empties_cache) break;
    dropped_ns += op.host_ns();
    std::erase_if(op.actions,
                  [](const Action& action) { return action.kind == Action::Kind::kAllocate; });
    dropped_ns -= op.host_ns();
  }
  return dropped_ns;
}

}  // namespace ridgeline
