#include "predict/prices.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/io/files.h"
#include "base/text.h"
#include "machine/hardware/catalogue.h"
#include "predict/typed_number.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace {

using PriceList = std::map<std::string, double>;

void add_price(std::string_view line, PriceList& prices) {
  line = trimmed(line.substr(0, line.find('#')));
  if (line.empty()) return;
  const size_t equals = line.find('=');
  if (equals == std::string_view::npos)
    throw Error(fmt::format("'{}' is not GPU=PRICE, as in H200=3.5.", line));
  std::string name(trimmed(line.substr(0, equals)));
  std::erase(name, '"');
  const double price = number_in(line.substr(equals + 1), line);
  const auto& [gpu, known] = *prices.try_emplace(find_gpu(name).name, price).first;
  if (known != price)
    throw Error(
        fmt::format("'{}' is a second price for {}, after {}. Keep one.", line, gpu, known));
}

void add_price_file(const std::string& path, PriceList& prices) {
  std::string text = read_text(path);
  if (!contains(text, "\n")) std::replace(text.begin(), text.end(), '\r', '\n');
  size_t number = 0;
  bool has_price = false;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    has_price |= !trimmed(split(line, '#')[0]).empty();
    try {
      add_price(line, prices);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: line {}: {}", path, number, error.what()));
    }
  }
  if (!has_price) throw Error(path + ": it has no prices. Add lines such as H200=3.5.");
}

}  // namespace

Prices::Prices(std::span<const std::string> entries) {
  PriceList listed;
  for (const std::string& entry : entries) {
    std::error_code absent;
    const bool is_typed = contains(entry, "=") && !std::filesystem::exists(entry, absent);
    is_typed ? add_price(entry, by_gpu_) : add_price_file(entry, listed);
  }
  by_gpu_.merge(listed);  // a price that was typed stands over a file's
}

std::optional<double> Prices::of(const std::string& gpu) const {
  const auto price = by_gpu_.find(gpu);
  return price == by_gpu_.end() ? std::nullopt : std::optional(price->second);
}

void Prices::charge(Outcome& step) const {
  constexpr double kMsPerHour = 3.6e6;
  if (const std::optional<double> price = of(step.gpu))
    step.cost_per_million_steps = 1e6 * step.step_ms / kMsPerHour * *price * step.gpus;
}

}  // namespace ridgeline
