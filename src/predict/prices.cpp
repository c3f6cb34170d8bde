#include "predict/prices.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/text.h"
#include "hardware/catalogue.h"
#include "io/files.h"
#include "predict/typed_number.h"
#include "ridgeline/error.h"

namespace ridgeline {

Prices::Prices(std::span<const std::string> entries) {
  for (const std::string& entry : entries) {
    std::error_code absent;
    if (contains(entry, "=") && !std::filesystem::exists(entry, absent)) {
      add(entry);
      continue;
    }
    std::string text = read_text(entry);
    if (!contains(text, "\n")) std::replace(text.begin(), text.end(), '\r', '\n');
    size_t number = 0;
    for (const std::string_view line : split(text, '\n')) {
      ++number;
      try {
        add(line);
      } catch (const Error& error) {
        throw Error(fmt::format("{}: line {}: {}", entry, number, error.what()));
      }
    }
  }
}

void Prices::add(std::string_view line) {
  line = trimmed(line.substr(0, line.find('#')));
  if (line.empty()) return;
  const size_t equals = line.find('=');
  if (equals == std::string_view::npos)
    throw Error(fmt::format("'{}' is not GPU=PRICE, as in H200=3.5.", line));
  std::string name(trimmed(line.substr(0, equals)));
  std::erase(name, '"');
  by_gpu_[find_gpu(name).name] = number_in(line.substr(equals + 1), line);
}

std::optional<double> Prices::of(const std::string& gpu) const {
  const auto price = by_gpu_.find(gpu);
  return price == by_gpu_.end() ? std::nullopt : std::optional(price->second);
}

void Prices::charge(StepPrediction& step) const {
  constexpr double kMsPerHour = 3.6e6;
  if (const std::optional<double> price = of(step.gpu))
    step.cost_per_million_steps = 1e6 * step.step_ms / kMsPerHour * *price * step.gpus;
}

}  // namespace ridgeline
