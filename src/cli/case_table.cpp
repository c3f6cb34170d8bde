#include "cli/case_table.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "cli/console.h"
#include "io/files.h"
#include "readers/tables/table.h"
#include "ridgeline/error.h"

namespace ridgeline::cli {

std::string column_named(std::string_view heading) {
  std::string name = lower_case(without_prefix(trimmed(heading), "--"));
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c == '-' || c == ' '; }, '_');
  return name;
}

bool is_column(std::string_view heading, Columns columns) {
  const std::string name = column_named(heading);
  return any_in(columns, [&](const EstimateColumn& column) { return column.name == name; });
}

bool has_column(const EstimateTable& table, std::string_view heading) {
  return any_in(table.columns, [&](const std::string& other) {
    return column_named(other) == column_named(heading);
  });
}

EstimateTable read_cases(const std::string& path, Columns columns) {
  const std::vector<tables::Table> found =
      tables::find_tables(read_text(path), [&](const tables::Table& table) {
        return std::count_if(table.headings.begin(), table.headings.end(),
                             [&](auto& heading) { return is_column(heading.name, columns); }) >= 2;
      });
  if (found.size() != 1)
    throw Error(path +
                ": it needs one header, which names two or more flags as its columns. See --help.");
  if (found[0].skipped_rows > 0)
    throw Error(fmt::format("{}: {} rows have more or fewer cells than the header. Mend them.",
                            path, found[0].skipped_rows));
  if (found[0].rows.empty()) throw Error(path + ": it has no rows. Add one for each case.");
  if (found[0].total_rows > 0) say(path + ": a row of totals was skipped.");
  EstimateTable table;
  for (const auto& [name, unit] : found[0].headings) {
    if (is_column(name, columns) && has_column(table, name))
      throw Error(fmt::format("{}: it has two columns for {}. Keep one.", path,
                              flag_of(column_named(name))));
    if (is_column(name, columns) &&
        !is_one_of(lower_case(unit), {"", "w", "mhz", "gb/s", "bytes", "tokens"}) &&
        !(unit == "ms" && column_named(name).ends_with("_ms")))
      throw Error(fmt::format(
          "{}: the column '{}' is in {}, which is not converted. Give it as {} takes it.", path,
          name, unit, flag_of(column_named(name))));
    table.columns.push_back(name);
  }
  for (const tables::Row& row : found[0].rows) table.rows.push_back({row});
  return table;
}

Cells cells_of(const EstimateTable& table, const EstimateTable::Row& row, Cells flags) {
  for (size_t i = 0; i < row.cells.size(); ++i) {
    if (!row.cells[i].empty()) flags[column_named(table.columns[i])] = row.cells[i];
  }
  return flags;
}

}  // namespace ridgeline::cli
