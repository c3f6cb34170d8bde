#include "capture/record/recipes.h"

#include <fmt/core.h>

#include <utility>

#include "base/text.h"
#include "capture/record/gpu_library.h"
#include "machine/hardware/catalogue.h"
#include "recipes/recipes.h"
#include "ridgeline/error.h"

namespace ridgeline {

std::vector<Recipe> all_recipes() {
  std::vector<Recipe> recipes;
  for (const embedded::File& file : embedded::recipe_sources()) {
    if (!file.path.ends_with(".cu")) continue;
    std::string name(file.path.substr(0, file.path.size() - 3));
    std::replace(name.begin(), name.end(), '_', '-');
    recipes.push_back(
        {name, std::string(without_prefix(file.text.substr(0, file.text.find('\n')), "// ")),
         file.text});
  }
  return recipes;
}

Recipe find_recipe(std::string_view name) {
  std::vector<std::string> names;
  for (const Recipe& recipe : all_recipes()) {
    if (recipe.name == name) return recipe;
    names.push_back(recipe.name);
  }
  throw Error(fmt::format("there is no recipe named '{}'.{} `ridgeline recipes` lists them.", name,
                          did_you_mean(name, names)));
}

std::string with_headers(const Recipe& recipe) {
  std::string text(recipe.source);
  for (size_t size = 0; std::exchange(size, text.size()) < text.size();) {
    for (const embedded::File& file : embedded::recipe_sources()) {
      const std::string title = fmt::format("\n// ---- recipes/{} ----\n", file.path);
      if (file.path != "harness.cuh" && contains(text, fmt::format("\"recipes/{}\"", file.path)) &&
          !contains(text, title))
        text += title + std::string(file.text);
    }
  }
  return text;
}

void time_recipes(std::vector<Recipe>& recipes, int device, bool is_once) {
  const GpuLibrary library(embedded::recipes_library());
  for (Recipe& recipe : recipes) {
    Received got = library.call<decltype(ridgeline_recipe)>("ridgeline_recipe", recipe.name.c_str(),
                                                            device, is_once ? 1 : 0);
    const auto number = [&](const char* key) {
      return got.numbers.contains(key) ? std::optional(got.numbers[key]) : std::nullopt;
    };
    recipe.before_us = number("before_us");
    recipe.after_us = number("after_us");
    recipe.bytes = number("bytes");
    recipe.flop = number("flop");
    recipe.error = got.texts["error"];
    recipe.note = got.texts.contains("skipped")     ? "skipped: " + got.texts["skipped"]
                  : is_once && recipe.error.empty() ? "correct"
                                                    : got.texts["note"];

    const std::optional<Gpu> gpu = match_gpu({.name = got.texts["driver_name"]});
    if (!gpu || !(recipe.after_us > 0)) continue;
    const double peak_tflops = got.texts["unit"] == "fp32" ? gpu->fp32_tflops : gpu->fp16_tflops;
    if (recipe.flop && peak_tflops > 0)
      recipe.roof_fraction = *recipe.flop / *recipe.after_us / 1e6 / peak_tflops;
    if (recipe.bytes)
      recipe.roof_fraction = *recipe.bytes / *recipe.after_us / 1e3 / gpu->memory_gb_s;
  }
}

}  // namespace ridgeline
