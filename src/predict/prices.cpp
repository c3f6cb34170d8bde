#include "predict/prices.h"

#include <fmt/core.h>

#include "base/text.h"
#include "hardware/catalogue.h"
#include "io/files.h"
#include "predict/typed_number.h"
#include "ridgeline/error.h"

namespace ridgeline {

Prices::Prices(std::span<const std::string> entries) {
  for (const std::string& entry : entries) {
    const std::string text = contains(entry, "=") ? entry : read_text(entry);
    for (const std::string_view line : split(text, '\n')) {
      if (trimmed(line).empty() || trimmed(line)[0] == '#') continue;
      const size_t equals = line.find('=');
      if (equals == std::string_view::npos)
        throw Error(
            fmt::format("{}: '{}' is not GPU=PRICE, as in H200=3.5.", entry, trimmed(line)));
      std::string name(trimmed(line.substr(0, equals)));
      std::erase(name, '"');
      by_gpu_[find_gpu(name).name] = number_in(line.substr(equals + 1), trimmed(line));
    }
  }
}

void Prices::charge(StepPrediction& step) const {
  constexpr double kMsPerHour = 3.6e6;
  if (const auto price = by_gpu_.find(step.gpu); price != by_gpu_.end())
    step.cost_per_million_steps = 1e6 * step.step_ms / kMsPerHour * price->second * step.gpus;
}

}  // namespace ridgeline
