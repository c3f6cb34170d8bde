#include "search/tune/tuning.h"

#include "base/numbers.h"
#include "base/text.h"

namespace ridgeline {
namespace {

template <typename Enum>
std::string spelt(Enum value, Words names) {
  return std::string(std::data(names)[static_cast<size_t>(value)]);
}

}  // namespace

std::string name_of(Goal goal) { return spelt(goal, {"time", "energy"}); }

std::string name_of(PrecisionLevel precision) {
  return spelt(precision, {"exact", "mixed", "lossy"});
}

std::string name_of(Quantity quantity) {
  return spelt(quantity, {"losses", "gradient norms", "outputs", "next-token odds", "batches"});
}

std::string name_of(Trial::Outcome outcome) {
  return spelt(outcome, {"untouched", "faster", "no-gain", "wrong-results", "unchecked", "crashed",
                         "out-of-memory", "unfinished"});
}

std::string name_of(Tuning::End end) {
  return spelt(end, {"running", "done", "trials", "budget", "interrupted"});
}

std::optional<std::string> Tuning::run_command(std::string_view job) const {
  if (best == 0) return std::nullopt;
  return "ridgeline run --apply " + join(trials[best].apply, ",") + " -- " + std::string(job);
}

std::optional<double> Tuning::steps_to_repay() const {
  return steps_to_win_back(start_up_s, *trials.front().step_ms - *trials[best].step_ms);
}

}  // namespace ridgeline
