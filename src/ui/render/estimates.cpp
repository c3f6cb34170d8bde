#include "ui/render/estimates.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "search/plan/estimate_fields.h"
#include "ui/render/csv.h"
#include "ui/render/json.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace {

bool has_steps(const EstimateTable& table) {
  return any_in(table.rows,
                [](const EstimateTable::Row& row) { return row.result && row.result->parameters; });
}

}  // namespace

std::string render_estimates(const EstimateTable& table, ScreenStyle style) {
  Screen screen(style);
  std::vector<Screen::Heading> headings;
  for (const std::string& column : table.columns) headings.push_back({column, Fit::kRight});
  headings.push_back({"Time", Fit::kRight});
  if (has_steps(table)) {
    append(headings, {{"Parameters", Fit::kRight}, {"GiB", Fit::kRight}});
    if (style.details)
      append(headings, {{"Watts", Fit::kRight}, {"Joules", Fit::kRight}, {"MHz", Fit::kRight}});
  }
  headings.push_back({"", Fit::kWrap});
  const auto figure = [](std::optional<double> value) {
    return value ? format_figure(*value) : "";
  };
  std::vector<Screen::Cells> rows;
  for (const auto& [cells, result] : table.rows) {
    if (!result) continue;
    const double ms = result->time_us / 1e3;
    Screen::Cells& row = rows.emplace_back(cells);
    row.push_back(
        format_ms(ms) + " " +
        describe_range(ms, {result->time_us_range.low / 1e3, result->time_us_range.high / 1e3}));
    if (result->parameters) {
      append(row, {format_figure(*result->parameters / 1e9) + "B", figure(result->memory_gib)});
      if (style.details)
        append(row,
               {figure(result->reading(&Power::power_w)), figure(result->reading(&Power::energy_j)),
                figure(result->reading(&Power::sm_mhz))});
    }
    row.push_back(result->basis + (result->engine ? ", in " + *result->engine : "") +
                  (result->fits ? "" : "; does not fit"));
  }
  rows.empty() ? screen.paragraph("No case meets the budget.") : screen.table(headings, rows);
  return std::move(screen).finish();
}

std::string to_json(const EstimateTable& table) {
  JsonWriter json;
  json.object([&] {
    json.field("schema", kSchema);
    json.key("cases").objects(table.rows, [&](const EstimateTable::Row& row) {
      json.key("given").object([&] {
        for (size_t i = 0; i < row.cells.size(); ++i) json.field(table.columns[i], row.cells[i]);
      });
      if (!row.result) return json.field("predicted_us", std::optional<double>());
      JsonFields fields(json);
      list_fields(fields, *row.result);
    });
  });
  return std::move(json).finish();
}

std::string to_csv(const EstimateTable& table) {
  const bool is_of_steps = has_steps(table);
  std::string text;
  for (const std::string& column : table.columns) text += csv_text(column) + ",";
  text += is_of_steps ? "predicted_us,predicted_j,fits\n" : "predicted_us\n";
  for (const auto& [cells, result] : table.rows) {
    for (const std::string& cell : cells) text += csv_text(cell) + ",";
    if (result) text += fmt::format("{:.3f}", result->time_us);
    if (is_of_steps) {
      text += result && result->power ? fmt::format(",{:.6g}", result->power->energy_j) : ",";
      text += result ? fmt::format(",{}", result->fits) : ",";
    }
    text += "\n";
  }
  return text;
}

}  // namespace ridgeline
