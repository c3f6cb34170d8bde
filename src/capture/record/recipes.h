#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

/// A pair of CUDA programs from gpu/recipes and, once timed, how they did.
struct Recipe {
  std::string name;
  std::string summary;
  std::string_view source;

  std::optional<double> before_us;
  std::optional<double> after_us;
  std::optional<double> bytes;
  std::optional<double> flop;
  std::optional<double> roof_fraction;  // of the remedy, against the datasheet
  std::string note;
  std::string error;
};

std::vector<Recipe> all_recipes();
/// Throws `Error`.
Recipe find_recipe(std::string_view name);
/// Its source, and then the device code that it includes.
std::string with_headers(const Recipe& recipe);
/// Throws `Error` if there is no GPU.
void time_recipes(std::vector<Recipe>& recipes, int device, bool is_once);

}  // namespace ridgeline
