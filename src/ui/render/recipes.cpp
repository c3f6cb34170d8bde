#include "ui/render/recipes.h"

#include "base/lists.h"
#include "base/units.h"
#include "ui/render/json.h"

namespace ridgeline {

std::string render_recipes(const std::vector<Recipe>& recipes, ScreenStyle style) {
  Screen screen(style);
  std::vector<Screen::Cells> rows;
  if (!any_in(recipes, [](const Recipe& recipe) {
        return recipe.after_us || !(recipe.note + recipe.error).empty();
      })) {
    for (const Recipe& recipe : recipes) rows.push_back({recipe.name, recipe.summary});
    screen.table({{"Recipe", Fit::kLeft}, {"", Fit::kWrap}}, rows);
    screen.gap();
    screen.paragraph(
        "`ridgeline recipes NAME` times one on this machine's GPU, and --source prints it.",
        Screen::Tone::kQuiet);
    return std::move(screen).finish();
  }
  for (const Recipe& recipe : recipes) {
    Screen::Cells& row = rows.emplace_back(Screen::Cells{
        recipe.name, "", "", "", "", "", recipe.error.empty() ? recipe.note : "FAILED"});
    if (!recipe.before_us || !(recipe.after_us > 0)) continue;
    row[1] = format_ms(*recipe.before_us / 1e3);
    row[2] = format_ms(*recipe.after_us / 1e3);
    row[3] = format_figure(*recipe.before_us / *recipe.after_us) + "x";
    if (recipe.flop) row[4] = format_figure(*recipe.flop / *recipe.after_us / 1e6) + " TFLOP/s";
    if (recipe.bytes) row[4] = format_figure(*recipe.bytes / *recipe.after_us / 1e3) + " GB/s";
    if (recipe.roof_fraction) row[5] = format_percent(*recipe.roof_fraction);
  }
  screen.table({{"Recipe", Fit::kLeft},
                {"Before", Fit::kRight},
                {"After", Fit::kRight},
                {"Faster", Fit::kRight},
                {"Rate", Fit::kRight},
                {"Of roof", Fit::kRight},
                {"", Fit::kWrap}},
               rows);
  return std::move(screen).finish();
}

std::string to_json(const std::vector<Recipe>& recipes) {
  JsonWriter json;
  json.object([&] {
    json.field("schema", kSchema);
    json.key("recipes").objects(recipes, [&](const Recipe& recipe) {
      json.field("name", recipe.name);
      json.field("summary", recipe.summary);
      json.field("before_us", recipe.before_us);
      json.field("after_us", recipe.after_us);
      json.field("bytes", recipe.bytes);
      json.field("flop", recipe.flop);
      json.field("roof_fraction", recipe.roof_fraction);
      json.field("note", or_null(recipe.note));
      json.field("error", or_null(recipe.error));
    });
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
