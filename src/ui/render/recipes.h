#pragma once

#include "capture/record/recipes.h"
#include "ui/render/screen.h"

namespace ridgeline {

std::string render_recipes(const std::vector<Recipe>& recipes, ScreenStyle style);
std::string to_json(const std::vector<Recipe>& recipes);

}  // namespace ridgeline
