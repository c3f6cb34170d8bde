#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/text.h"
#include "job/editing.h"
#include "job/gradients.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::accumulation {
namespace {

using Launches = std::vector<Action*>;

/// The reductions of each backward pass, in a list for each update.
std::vector<std::vector<Launches>> by_update_and_pass(Program& program) {
  const Launches all = find_reductions(program).launches;
  const std::unordered_set<const Action*> reductions(all.begin(), all.end());
  std::vector<std::vector<Launches>> updates(1);
  bool has_gone_forward = true;
  for (Op& op : program.ops) {
    if (op.pass == Pass::kOptimizer && !updates.back().empty()) updates.emplace_back();
    has_gone_forward |= op.pass == Pass::kForward && any_in(op.actions, [](const Action& action) {
                          return is_matrix_class(action.traits.op_class);
                        });
    if (op.pass != Pass::kBackward) continue;
    if (std::exchange(has_gone_forward, false) || updates.back().empty())
      updates.back().emplace_back();
    for (Action& action : op.actions) {
      if (reductions.contains(&action)) updates.back().back().push_back(&action);
    }
  }
  return updates;
}

bool are_alike(const Launches& a, const Launches& b) {
  return std::ranges::equal(a, b, {}, &Action::bytes, &Action::bytes);
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  if (!job.program.trains() || !any_in(job.program.ops, [](const Op& op) {
        return op.work->op_class == OpClass::kCommunication;
      }))
    return std::nullopt;
  Program once = job.program;
  // If each step is a microbatch, all but one in so many could do without.
  const bool is_microbatch = once.steps_per_update > 1 && once.optimizer.empty();
  double passes = is_microbatch ? once.steps_per_update : 1;
  Launches needless;
  for (const std::vector<Launches>& update : by_update_and_pass(once)) {
    for (const Launches& pass : update) {
      if (pass.empty() ||
          (!is_microbatch && (&pass == &update.back() || !are_alike(pass, update.back()))))
        continue;
      append(needless, pass);
      if (!is_microbatch) ++passes;
    }
  }
  if (needless.empty()) return std::nullopt;
  const bool is_sharded = needless[0]->exchange.op == Collective::kReduceScatter;
  for (Action* launch : needless) *launch = {Action::Kind::kGlue};
  return Symptom{
      .cost_ms = saving_ms(job, replay, once) * (is_microbatch ? 1 - 1 / passes : 1),
      .evidence = fmt::format("gradients are reduced across ranks after each of {:g} backward "
                              "passes, though only the last one needs it",
                              passes),
      .place = place_of(job.program, [](const Op& op) { return op.pass == Pass::kBackward; }),
      .how =
          is_sharded
              ? "If whole gradients fit in memory, call model.set_requires_gradient_sync(False), "
                "or use no_sync(), for all but the last."
              : HowTo(
                    AdviceKind::kSkipReductions,
                    "Run all but the last, forward and backward, under `with model.no_sync():`.")};
}

}  // namespace

const Detector kDetector{"accumulation", detect, Detector::Side::kCollectives};

}  // namespace ridgeline::diagnoses::accumulation
