#include "predict/combiner.h"

#include "machine/simulator/replay.h"
#include "predict/advice.h"

namespace ridgeline {
namespace {

bool remove(std::vector<FixChoice>& fixes, const Fix* fix) {
  return std::erase_if(fixes, [fix](const FixChoice& choice) { return choice.fix == fix; }) > 0;
}

}  // namespace

Combiner::Attempt Combiner::attempt(std::vector<FixChoice> fixes) const {
  Attempt made{job_};
  for (const FixChoice choice : fixes) {
    const RewriteResult outcome = apply_fix(choice, made.job);
    const bool is_blocked =
        outcome.status == RewriteResult::Status::kBlocked && !rules_.takes_blocked;
    const bool takes_loss =
        rules_.takes_lossy && choice.fix->rules().precision == PrecisionLevel::kLossy;
    const bool is_declined = !outcome.applier_declines.empty() && !rules_.takes_declined;
    if (is_blocked || is_declined || (outcome.is_lossy && !takes_loss)) {
      remove(fixes, choice.fix);
      made = {};
      return attempt(std::move(fixes));
    }
    if (!outcome.changed_program()) continue;
    made.fixes.push_back(choice);
    made.advice.push_back(describe_fix(*choice.fix, outcome));
  }
  made.step_ms = Replay(made.job.program, job_.machine).step_ms();
  return made;
}

std::optional<Combination> Combiner::best(const std::vector<FixChoice>& candidates) const {
  // Only one changed job is held at a time, since a long step takes megabytes.
  const auto weigh = [this](std::vector<FixChoice> fixes) {
    Attempt made = attempt(std::move(fixes));
    made.job = {};
    return made;
  };
  Attempt best = weigh(candidates);
  const std::vector<FixChoice> last_first(best.fixes.rbegin(), best.fixes.rend());
  for (const FixChoice& choice : last_first) {
    std::vector<FixChoice> fixes = best.fixes;
    if (!remove(fixes, choice.fix)) continue;
    Attempt fewer = weigh(std::move(fixes));
    if (fewer.step_ms <= best.step_ms * (1 + rules_.worth_adding)) best = std::move(fewer);
  }
  if (best.fixes.empty()) return std::nullopt;
  Job changed = job_;
  for (const FixChoice& choice : best.fixes) apply_fix(choice, changed);
  return Combination{std::move(best.advice), best.step_ms,
                     Replay(changed.program, job_.machine).step_ms_range()};
}

}  // namespace ridgeline
