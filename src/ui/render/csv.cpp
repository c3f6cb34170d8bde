#include "ui/render/csv.h"

#include <fmt/core.h>

#include <map>
#include <vector>

#include "base/io/json_cursor.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

using Tables = std::map<std::string, std::vector<FlatRow>>;

std::string dotted(const std::string& path, std::string_view key) {
  return path + (path.empty() ? "" : ".") + std::string(key);
}

std::string plain_value(JsonCursor& json) {
  if (json.peek() == '"') return unescape(json.value()).text;
  const std::string_view value = json.value();
  return std::string(value == "null" ? "" : value);
}

void flatten(JsonCursor& json, const std::string& column, FlatRow& row) {
  const char first = json.peek();
  if (first == '{')
    return json.members([&](std::string_view key) { flatten(json, dotted(column, key), row); });
  if (first != '[') {
    row.emplace_back(column, first == '"' ? csv_text(plain_value(json)) : plain_value(json));
    return;
  }
  std::vector<std::string> items;
  json.items([&] { items.push_back(plain_value(json)); });
  if (column.ends_with("_range") && items.size() == 2) {
    row.insert(row.end(), {{column + ".low", items[0]}, {column + ".high", items[1]}});
  } else {
    row.emplace_back(column, csv_text(join(items, "; ")));
  }
}

void find_tables(JsonCursor& json, const std::string& path, Tables& tables) {
  if (json.peek() != '[')
    return json.members(
        [&](std::string_view key) { find_tables(json, dotted(path, key), tables); });
  std::vector<FlatRow> rows;
  bool is_table = true;
  json.items([&] {
    is_table &= json.peek() == '{';
    flatten(json, "", rows.emplace_back());
  });
  if (is_table) tables[path] = std::move(rows);
}

}  // namespace

std::string csv_text(std::string_view text) {
  const std::string_view visible = trimmed(text);
  const bool is_formula = !visible.empty() && (contains("=+-@", visible.substr(0, 1)) ||
                                               contains("\t\r", text.substr(0, 1)));
  std::string cell = is_formula ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return text.find_first_of(",;\"\t\r\n") == std::string_view::npos ? cell : '"' + cell + '"';
}

FlatRow flat_row(std::string json) {
  const size_t size = json.size();
  json.resize(size + scan::kPadding);
  JsonCursor cursor({json.data(), size});
  FlatRow row;
  flatten(cursor, "", row);
  return row;
}

std::string table_to_csv(std::string json, std::string_view table) {
  const size_t size = json.size();
  json.resize(size + scan::kPadding);
  JsonCursor cursor({json.data(), size});
  Tables tables;
  find_tables(cursor, "", tables);
  const auto found = tables.find(std::string(table));
  if (found == tables.end()) {
    std::vector<std::string> names;
    for (const auto& [name, rows] : tables) names.push_back(name);
    throw Error(
        fmt::format("there is no table named '{}'.{} The tables are {}. CSV goes to stdout.", table,
                    did_you_mean(table, names), join(names, ", ")));
  }

  std::vector<std::string> columns;
  for (const FlatRow& row : found->second) {
    for (const auto& [column, cell] : row) {
      if (std::find(columns.begin(), columns.end(), column) == columns.end())
        columns.push_back(column);
    }
  }
  std::string text = columns.empty() ? "" : join(columns, ",") + "\n";
  for (const FlatRow& row : found->second) {
    std::map<std::string, std::string> by_column(row.begin(), row.end());
    for (const std::string& column : columns)
      text += by_column[column] + (&column == &columns.back() ? "\n" : ",");
  }
  return text;
}

}  // namespace ridgeline
