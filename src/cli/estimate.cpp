#include "cli/estimate.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "cli/console.h"
#include "io/files.h"
#include "readers/tables/table.h"
#include "render/estimates.h"
#include "ridgeline/error.h"

namespace ridgeline::cli {
namespace {

constexpr size_t kMostCases = 100'000;

bool is_column(std::string_view name) {
  return any_in(estimate_columns(),
                [&](const EstimateColumn& column) { return column.name == name; });
}

EstimateTable read_cases(const std::string& path) {
  const std::vector<tables::Table> found =
      tables::find_tables(read_text(path), [](const tables::Table& table) {
        return std::count_if(table.headings.begin(), table.headings.end(), [](auto& heading) {
                 return is_column(lower_case(heading.name));
               }) >= 2;
      });
  if (found.size() != 1)
    throw Error(path +
                ": it needs one header, which names columns such as gpu, m, n and k. See --help.");
  if (found[0].skipped_rows > 0)
    throw Error(fmt::format("{}: {} rows have more or fewer cells than the header. Mend them.",
                            path, found[0].skipped_rows));
  EstimateTable table;
  for (const tables::Heading& heading : found[0].headings) table.columns.push_back(heading.name);
  for (const tables::Row& row : found[0].rows) table.rows.push_back({row});
  return table;
}

void multiply(EstimateTable& table, const std::string& sweep) {
  std::string key = sweep.substr(0, sweep.find('='));
  std::replace(key.begin(), key.end(), '-', '_');
  if (!is_column(key) || key.size() + 1 >= sweep.size())
    throw Error(
        fmt::format("'{}' is not a flag's name and its values, as in layers=12,24,36.", sweep));
  table.columns.push_back(key);
  std::vector<EstimateTable::Row> rows;
  for (const EstimateTable::Row& row : table.rows) {
    for (const std::string_view value :
         split(std::string_view(sweep).substr(key.size() + 1), ',')) {
      rows.emplace_back(row).cells.emplace_back(trimmed(value));
      if (rows.size() > kMostCases)
        throw Error(fmt::format("a sweep may have up to {} cases.", kMostCases));
    }
  }
  table.rows = std::move(rows);
}

}  // namespace

void run_estimate(const EstimateFlags& flags) {
  EstimateTable table = flags.table.empty() ? EstimateTable{{}, {{}}} : read_cases(flags.table);
  for (const std::string& sweep : flags.sweeps) multiply(table, sweep);
  size_t failures = 0;
  std::string first_failure;
  for (EstimateTable::Row& row : table.rows) {
    Cells cells = flags.cells;
    for (size_t i = 0; i < row.cells.size(); ++i) {
      if (!row.cells[i].empty()) cells[lower_case(table.columns[i])] = row.cells[i];
    }
    try {
      row.result = estimate(flags.kind, cells);
    } catch (const Error& error) {
      if (failures++ == 0)
        first_failure = flags.table.empty()
                            ? error.what()
                            : fmt::format("{}: row {}: {}", flags.table,
                                          &row - table.rows.data() + 1, error.what());
    }
  }
  if (failures > 0 && failures == table.rows.size()) throw Error(first_failure);
  if (failures > 0)
    say(fmt::format("{} cases have no prediction. The first: {}", failures, first_failure));

  if (std::isfinite(flags.most_ms) || std::isfinite(flags.most_j)) {
    std::erase_if(table.rows, [&](const EstimateTable::Row& row) {
      return !row.result || !row.result->fits || row.result->time_us > 1e3 * flags.most_ms ||
             (row.result->power && row.result->power->energy_j > flags.most_j);
    });
    std::stable_sort(table.rows.begin(), table.rows.end(),
                     [](auto& a, auto& b) { return a.result->parameters > b.result->parameters; });
  }
  print(stdout, flags.json            ? to_json(table)
                : flags.table.empty() ? render_estimates(table, style_for(stdout))
                                      : to_csv(table));
}

}  // namespace ridgeline::cli
