#include "search/tune/trial_predictor.h"

#include "base/lists.h"
#include "decode/load.h"
#include "machine/cost/constants.h"
#include "machine/simulator/replay.h"
#include "predict/combiner.h"
#include "search/tune/applicable.h"

namespace ridgeline {
namespace {

// A fix costs no effort here, but each is one more thing that can go wrong. Where the models are
// not known, a blocked fix may yet apply: a sync blocks one graph of the whole step, but not
// checked replay.
CombinationRules rules_for(const Job& job) {
  return {.worth_adding = 0.02, .takes_blocked = !job.facts.has_models, .takes_lossy = true};
}

}  // namespace

std::unique_ptr<const TrialPredictor> TrialPredictor::open(const std::string& recording) {
  if (recording.empty()) return nullptr;
  Timeline timeline = load_timeline(recording);
  return timeline.gpu.empty() ? nullptr : std::make_unique<TrialPredictor>(std::move(timeline));
}

TrialPredictor::TrialPredictor(Timeline timeline)
    : timeline_(std::move(timeline)), workload_(timeline_), job_(job_of(workload_, {})) {}

Choices TrialPredictor::best_of(const Choices& choices) const {
  const std::optional<Combination> best =
      Combiner(job_, rules_for(job_)).best(choose_fixes(choices));
  Choices chosen = choices;
  std::erase_if(chosen, [&](const std::string& choice) {
    if (!best) return true;
    const FixChoice fix = choose_fixes({&choice, 1}).front();
    if (fix.fix->applier->spares_stalls) {
      Job changed = job_;
      return !apply_fix(fix, changed).changed_program();
    }
    return !any_in(best->fixes, [&](const Advice& kept) { return kept.id == fix.fix->id; });
  });
  return chosen;
}

Choices TrialPredictor::unknown_of(const Choices& choices) const {
  Choices unknown = choices;
  std::erase_if(unknown, [&](const std::string& choice) {
    Job changed = job_;
    return apply_fix(choose_fixes({&choice, 1}).front(), changed).status !=
           RewriteResult::Status::kCannotTell;
  });
  return unknown;
}

Forecast TrialPredictor::predict(const Choices& choices) const {
  const Combiner::Attempt made = Combiner(job_, rules_for(job_)).attempt(choose_fixes(choices));
  const Range range = Replay(made.job.program, job_.machine).step_ms_range();
  const double least = 1 + kTrialUncertainty;
  return {made.step_ms,
          {std::min(range.low, made.step_ms / least), std::max(range.high, made.step_ms * least)}};
}

}  // namespace ridgeline
