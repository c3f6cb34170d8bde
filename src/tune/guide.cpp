#include "tune/guide.h"

#include "analysis/combiner.h"
#include "analysis/predictor.h"
#include "base/lists.h"
#include "formats/load.h"
#include "tune/applicable.h"

namespace ridgeline {
namespace {

// A fix costs no effort here. And the hooks capture only the model, which a sync in the loop does
// not block.
constexpr CombinationRules kRules{.worth_adding = 0.005, .takes_blocked = true};

}  // namespace

std::unique_ptr<const Guide> Guide::open(const std::string& recording) {
  if (recording.empty()) return nullptr;
  Timeline timeline = load_timeline(recording);
  return timeline.gpu.empty() ? nullptr : std::make_unique<Guide>(std::move(timeline));
}

Guide::Guide(Timeline timeline)
    : timeline_(std::move(timeline)),
      workload_(timeline_),
      machine_(machine_of(workload_, {})),
      program_(real_step(workload_, machine_)) {}

Choices Guide::best_of(const Choices& choices) const {
  const std::optional<Combination> best =
      Combiner(program_, machine_, timeline_, kRules).best(choose_fixes(choices));
  Choices chosen = choices;
  std::erase_if(chosen, [&](const std::string& choice) {
    return !best ||
           !any_in(best->fixes, [&](const FixAdvice& fix) { return fix.id == id_of(choice); });
  });
  return chosen;
}

Choices Guide::unknown_of(const Choices& choices) const {
  Choices unknown = choices;
  std::erase_if(unknown, [&](const std::string& choice) {
    Program changed = program_;
    return apply_fix(choose_fixes({&choice, 1}).front(), changed, machine_, timeline_).status !=
           Outcome::Status::kCannotTell;
  });
  return unknown;
}

Forecast Guide::predict(const Choices& choices) const {
  const Combiner::Attempt made =
      Combiner(program_, machine_, timeline_, kRules).attempt(choose_fixes(choices));
  return {made.step_ms, Replay(made.program, machine_).step_ms_range()};
}

}  // namespace ridgeline
