#include "ui/cli/case_table.h"

#include <fmt/core.h>

#include "base/io/files.h"
#include "base/lists.h"
#include "base/units.h"
#include "decode/tables/table.h"
#include "ridgeline/error.h"
#include "ui/cli/case_numbers.h"
#include "ui/cli/console.h"

namespace ridgeline::cli {
namespace {

const EstimateColumn* flag_for(std::string_view heading, Columns columns) {
  const auto found = std::ranges::find(columns, column_named(heading), &EstimateColumn::name);
  return found == columns.end() ? nullptr : &*found;
}

/// Also finds a unit with no space before it, and bits in the name itself: "Network Gb/s".
tables::Heading with_unit_apart(tables::Heading heading, Columns columns) {
  const std::string& name = heading.name;
  if (!heading.unit.empty()) return heading;
  if (const size_t open = name.find_first_of("(["); open != std::string::npos &&
                                                    contains(")]", {&name.back(), 1}) &&
                                                    is_column(name.substr(0, open), columns))
    return {name.substr(0, open), name.substr(open + 1, name.size() - open - 2)};
  if (column_named(name) == "network_gb/s") return {"network-gb-s", name.substr(name.size() - 4)};
  return heading;
}

/// No flag's value begins with `#`, so such a row was commented out. A spreadsheet's errors, such
/// as #N/A and ####, are cells.
bool is_commented_out(const tables::Row& row) {
  const std::string& first = row[0];
  return first.starts_with('#') && !first.ends_with('!') && !first.ends_with('?') &&
         first != "#N/A" && !first.starts_with("###");
}

/// A spreadsheet saves a tick box as TRUE or FALSE.
void write_switches_plainly(tables::Table& table, std::span<const EstimateColumn* const> flags) {
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] == nullptr || !contains(flags[i]->placeholder, "yes|no")) continue;
    for (tables::Row& row : table.rows) {
      if (is_one_of(lower_case(row[i]), {"true", "1"})) row[i] = "yes";
      if (is_one_of(lower_case(row[i]), {"false", "0"})) row[i] = "no";
    }
  }
}

tables::Table only_table(std::string_view text, Columns columns) {
  std::vector<tables::Table> found = tables::find_tables(
      text,
      [&](const tables::Table& table) {
        return std::ranges::count_if(table.headings, [&](const tables::Heading& heading) {
                 return is_column(with_unit_apart(heading, columns).name, columns);
               }) >= 2;
      },
      tables::Author::kPerson);
  if (found.size() != 1)
    throw Error("it needs one header, which names two or more flags as its columns. See --help.");
  if (found[0].skipped_rows > 0)
    throw Error(fmt::format("{} rows have more or fewer cells than the header. Fix them.",
                            found[0].skipped_rows));
  return std::move(found[0]);
}

EstimateTable cases_in(tables::Table& found, Columns columns) {
  EstimateTable table;
  std::vector<const EstimateColumn*> flags;
  for (tables::Heading& heading : found.headings) {
    heading = with_unit_apart(heading, columns);
    flags.push_back(flag_for(heading.name, columns));
    if (flags.back() != nullptr && has_column(table, heading.name))
      throw Error(fmt::format("it has two columns for {}. Keep one.", flag_of(flags.back()->name)));
    table.columns.push_back(heading.name);
  }
  if (flags[0] != nullptr) found.comments += std::erase_if(found.rows, is_commented_out);
  if (found.rows.empty()) throw Error("it has no rows. Add one for each case.");
  write_numbers_plainly(found, flags);
  write_switches_plainly(found, flags);
  for (const tables::Row& row : found.rows) table.rows.push_back({row});
  return table;
}

}  // namespace

std::string column_named(std::string_view heading) {
  std::string name = lower_case(without_prefix(trimmed(heading), "--"));
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c == '-' || c == ' '; }, '_');
  return name;
}

bool is_column(std::string_view heading, Columns columns) {
  return flag_for(heading, columns) != nullptr;
}

bool has_column(const EstimateTable& table, std::string_view heading) {
  return any_in(table.columns, [&](const std::string& other) {
    return column_named(other) == column_named(heading);
  });
}

EstimateTable read_cases(const std::string& path, Columns columns) {
  const std::string text = read_text(path);
  try {
    tables::Table found = only_table(text, columns);
    EstimateTable table = cases_in(found, columns);
    if (found.total_rows > 0)
      say(fmt::format("{}: skipped {} of totals.", path,
                      format_count(static_cast<double>(found.total_rows), "row")));
    if (found.comments > 0)
      say(fmt::format("{}: skipped {} of comment.", path,
                      format_count(static_cast<double>(found.comments), "line")));
    return table;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
}

Cells cells_of(const EstimateTable& table, const EstimateTable::Row& row, Cells flags) {
  for (size_t i = 0; i < row.cells.size(); ++i) {
    if (!row.cells[i].empty()) flags[column_named(table.columns[i])] = row.cells[i];
  }
  return flags;
}

}  // namespace ridgeline::cli
