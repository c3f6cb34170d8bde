#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace ridgeline::tables {

using Row = std::vector<std::string>;

/// "Total Time (ns)" and "power.draw [W]" have the names "Total Time" and "power.draw".
struct Heading {
  std::string name;
  std::string unit;

  bool operator==(const Heading&) const = default;
};

struct Table {
  std::vector<Heading> headings;
  std::vector<Row> rows;    // each as long as the headings
  size_t skipped_rows = 0;  // that do not fit the header
  size_t total_rows = 0;    // that a spreadsheet added, and are skipped too
  size_t comments = 0;      // below the header
  char separator = ',';

  /// The first of these that is there, whatever its case.
  std::optional<size_t> column(Words names) const;
  bool has(Words names) const { return column(names).has_value(); }
};

/// The cell, or nothing where there is no such column.
inline std::string_view cell(const Row& row, std::optional<size_t> column) {
  return column ? std::string_view(row[*column]) : "";
}

/// Among a program's output a line that begins with `#`, `**` or `==` is a comment. In a table that
/// a person wrote, it is a row if it fits the header.
enum class Author : uint8_t { kProgram, kPerson };

/// Finds each header that `is_known` accepts, among whatever else a program printed, and reads the
/// rows below it. Cells may be parted by commas, semicolons or tabs, or after a `#` header by
/// spaces.
std::vector<Table> find_tables(std::string_view text,
                               const std::function<bool(const Table&)>& is_known,
                               Author author = Author::kProgram);

}  // namespace ridgeline::tables
