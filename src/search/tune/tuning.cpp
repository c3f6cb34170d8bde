#include "search/tune/tuning.h"

#include <cmath>

#include "base/text.h"

namespace ridgeline {

std::optional<std::string> Tuning::run_command() const {
  if (best == 0) return std::nullopt;
  std::string line = "ridgeline run --apply " + join(trials[best].apply, ",") + " --";
  for (const std::string& word : command) line += " " + shell_quoted(word);
  return line;
}

std::optional<double> Tuning::steps_to_repay() const {
  const double saving_ms = *trials.front().step_ms - *trials[best].step_ms;
  return saving_ms > 0 ? std::optional(std::ceil(1e3 * start_up_s / saving_ms)) : std::nullopt;
}

}  // namespace ridgeline
