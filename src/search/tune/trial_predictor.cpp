#include "search/tune/trial_predictor.h"

#include "base/lists.h"
#include "decode/load.h"
#include "frontends/trace/calibration.h"
#include "machine/cost/constants.h"
#include "machine/simulator/replay.h"
#include "predict/combiner.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

// A fix costs no effort here, but each is one more thing that can go wrong. Where the models are
// not known, a blocked fix may yet apply: a sync blocks one graph of the whole step, but not
// checked replay.
CombinationRules rules_for(const Job& job) {
  return {.worth_adding = 0.02,
          .takes_blocked = !job.facts.has_models,
          .takes_lossy = true,
          .takes_declined = false};
}

}  // namespace

std::unique_ptr<const TrialPredictor> TrialPredictor::open(const std::string& recording) {
  if (recording.empty()) return nullptr;
  try {
    Timeline timeline = load_timeline(recording);
    return timeline.gpu.empty() ? nullptr : std::make_unique<TrialPredictor>(std::move(timeline));
  } catch (const Error&) {
    return nullptr;
  }
}

TrialPredictor::TrialPredictor(Timeline timeline)
    : timeline_(std::move(timeline)), workload_(timeline_), job_(job_of(workload_, {})) {}

RewriteResult TrialPredictor::rewrite(const Fix* fix) const {
  Job changed = job_;
  return apply_fix(FixSet(fix).choices().front(), changed);
}

FixSet TrialPredictor::best_of(FixSet fixes) const {
  const std::optional<Combination> best = Combiner(job_, rules_for(job_)).best(fixes.choices());
  if (!best) return {};
  return fixes.where([&](const Fix* fix) {
    if (fix->rules().trait == Trait::kSparesStalls) return rewrite(fix).changed_program();
    return any_in(best->fixes, [&](const Advice& kept) { return kept.id == fix->id; });
  });
}

FixSet TrialPredictor::unknown_of(FixSet fixes) const {
  return fixes.where(
      [&](const Fix* fix) { return rewrite(fix).status == RewriteResult::Status::kCannotTell; });
}

double TrialPredictor::host_boundness() const {
  constexpr double kIdleShare = 0.2;  // from which on the step follows the host's speed
  const double step_ms = Replay(job_.program, job_.machine).step_ms();
  return std::clamp((1 - gpu_bound_ms(job_.program, job_.machine) / step_ms) / kIdleShare, 0.0,
                    1.0);
}

Forecast TrialPredictor::predict(FixSet fixes) const {
  const Combiner::Attempt made = Combiner(job_, rules_for(job_)).attempt(fixes.choices());
  const Range range = Replay(made.job.program, job_.machine).step_ms_range();
  const double least = 1 + kTrialUncertainty;
  return {made.step_ms,
          {std::min(range.low, made.step_ms / least), std::max(range.high, made.step_ms * least)}};
}

}  // namespace ridgeline
