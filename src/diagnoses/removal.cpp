#include "diagnoses/removal.h"

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {

double saving_ms(const Job& job, const Replay& replay, const Program& changed) {
  return replay.step_ms() - Replay(changed, job.machine).step_ms();
}

std::optional<Removal> remove_actions(const Job& job, const Replay& replay,
                                      const ActionTest& test) {
  Removal removal;
  double most_ns = -1;
  for (const Op& op : job.program.ops) {
    for (const Action& action : op.actions) {
      if (!test(op, action)) continue;
      ++removal.actions;
      removal.host_ms += action.host_ns / kNsPerMs;
      if (action.host_ns <= most_ns) continue;
      most_ns = action.host_ns;
      removal.culprit = &op;
      removal.origin = action.origin;
    }
  }
  if (removal.culprit == nullptr) return std::nullopt;

  Program without = job.program;
  for (size_t i = 0; i < without.ops.size(); ++i) {
    std::erase_if(without.ops[i].actions,
                  [&](const Action& action) { return test(job.program.ops[i], action); });
  }
  // Loader workers set the pace only while something waits for them.
  if (!any_in(without.ops, [](const Op& op) { return op.has(Action::Kind::kLoad); }))
    without.batch_period_ns = 0;
  removal.saved_ms = saving_ms(job, replay, without);
  return removal;
}

}  // namespace ridgeline
