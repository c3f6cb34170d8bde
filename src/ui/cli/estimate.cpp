#include "ui/cli/estimate.h"

#include <fmt/core.h>

#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "ridgeline/error.h"
#include "ui/cli/case_table.h"
#include "ui/cli/console.h"
#include "ui/render/estimates.h"

namespace ridgeline::cli {
namespace {

constexpr size_t kMaxCases = 100'000;

void multiply(EstimateTable& table, std::string_view sweep) {
  const size_t equals = sweep.find('=');
  const std::string key = column_named(sweep.substr(0, equals));
  const std::vector<std::string_view> values = split(sweep.substr(equals + 1), ',');
  if (!is_column(key, estimate_columns()) || equals == std::string_view::npos ||
      any_in(values, [](std::string_view value) { return trimmed(value).empty(); }))
    throw Error(
        fmt::format("'{}' is not a flag's name and its values, as in layers=12,24,36.", sweep));
  if (has_column(table, key))
    throw Error(fmt::format("--sweep {}: the table or another sweep gives it too. Keep one.", key));
  table.columns.push_back(key);
  std::vector<EstimateTable::Row> rows;
  for (const EstimateTable::Row& row : table.rows) {
    for (const std::string_view value : values) {
      rows.emplace_back(row).cells.emplace_back(trimmed(value));
      if (rows.size() > kMaxCases)
        throw Error(fmt::format("a sweep may have up to {} cases.", kMaxCases));
    }
  }
  table.rows = std::move(rows);
}

/// Returns a note on the rows that have no prediction, if any. Throws `Error` if none has one.
std::string predict_rows(EstimateTable& table, const EstimateFlags& flags) {
  size_t failures = 0;
  std::string first_failure;
  for (EstimateTable::Row& row : table.rows) {
    try {
      row.result = estimate(flags.kind, cells_of(table, row, flags.cells));
    } catch (const Error& error) {
      if (failures++ == 0)
        first_failure = flags.table.empty()
                            ? error.what()
                            : fmt::format("{}: row {}: {}", flags.table,
                                          &row - table.rows.data() + 1, error.what());
    }
  }
  if (failures == table.rows.size()) throw Error(first_failure);
  return failures == 0
             ? ""
             : fmt::format("{} cases have no prediction. The first: {}", failures, first_failure);
}

/// Why no case that gives the column uses it; empty if one does, or none gives it.
std::string why_never_used(const EstimateTable& table, const EstimateFlags& flags,
                           const std::string& column) {
  std::string reason;
  for (const EstimateTable::Row& row : table.rows) {
    const Cells cells = cells_of(table, row, flags.cells);
    if (!row.result || !cells.contains(column)) continue;
    reason = why_unused(flags.kind, cells, column);
    if (reason.empty()) break;
  }
  return reason;
}

/// The first `table_columns` are the file's, and the rest are swept.
void refuse_unused_flags(const EstimateTable& table, size_t table_columns,
                         const EstimateFlags& flags) {
  const auto refuse = [](const std::string& column, const std::string& reason) {
    if (!reason.empty())
      throw Error(fmt::format("{} has no effect here: {}. Leave it out.", flag_of(column), reason));
  };
  for (const auto& [column, value] : flags.cells)
    refuse(column, why_never_used(table, flags, column));
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const std::string column = column_named(table.columns[i]);
    const auto flag = flags.cells.find(column);
    if (i >= table_columns) {
      refuse(column, why_never_used(table, flags, column));
    } else if (flag != flags.cells.end() && !any_in(table.rows, [&](const EstimateTable::Row& row) {
                 return row.cells[i].empty() || row.cells[i] == flag->second;
               })) {
      refuse(column, "every row of the table gives its own");
    }
  }
  if (std::isfinite(flags.max_j) && !any_in(table.rows, [](const EstimateTable::Row& row) {
        return row.result && row.result->power;
      }))
    refuse("max_joules", "energy is predicted only for a transformer, on a GPU with a tdp_w");
}

void note_unused_columns(const EstimateTable& table, const EstimateFlags& flags) {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const std::string& heading : table.columns)
    by_reason[why_never_used(table, flags, column_named(heading))].push_back("'" + heading + "'");
  by_reason.erase("");
  for (const auto& [reason, headings] : by_reason)
    say(fmt::format("{}: not used, as {}: {}.", flags.table, reason, join(headings, ", ")));
}

void note_warnings(const EstimateTable& table) {
  std::set<std::string> warnings;
  for (const EstimateTable::Row& row : table.rows) {
    if (row.result) warnings.insert(row.result->warnings.begin(), row.result->warnings.end());
  }
  for (const std::string& warning : warnings) say(warning);
}

void keep_within_budget(EstimateTable& table, const EstimateFlags& flags) {
  std::erase_if(table.rows, [&](const EstimateTable::Row& row) {
    return !row.result || !row.result->fits || row.result->time_us > 1e3 * flags.max_ms ||
           (row.result->power ? row.result->power->energy_j : INFINITY) > flags.max_j;
  });
  std::stable_sort(table.rows.begin(), table.rows.end(),
                   [](auto& a, auto& b) { return a.result->parameters > b.result->parameters; });
}

bool is_about_power(const EstimateTable& table, const EstimateFlags& flags) {
  const auto is_given = [&](const std::string& column) {
    return flags.cells.contains(column) || has_column(table, column);
  };
  return std::isfinite(flags.max_j) || is_given("power_limit") || is_given("clock");
}

}  // namespace

void run_estimate(const EstimateFlags& flags) {
  if (std::min(flags.max_ms, flags.max_j) <= 0)
    throw Error("--max-ms and --max-joules take a positive number.");
  EstimateTable table =
      flags.table.empty() ? EstimateTable{{}, {{}}} : read_cases(flags.table, estimate_columns());
  const size_t table_columns = table.columns.size();
  for (const std::string& sweep : flags.sweeps) multiply(table, sweep);
  const std::string failures = predict_rows(table, flags);
  refuse_unused_flags(table, table_columns, flags);
  note_unused_columns(table, flags);
  if (!failures.empty()) say(failures);
  note_warnings(table);
  if (std::isfinite(flags.max_ms) || std::isfinite(flags.max_j)) keep_within_budget(table, flags);
  if (!flags.json && !flags.table.empty()) return print_csv(to_csv(table));
  const ScreenStyle style = style_for(stdout, flags.details || is_about_power(table, flags));
  print(stdout, flags.json ? to_json(table) : render_estimates(table, style));
}

}  // namespace ridgeline::cli
