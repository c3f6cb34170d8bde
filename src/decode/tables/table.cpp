#include "decode/tables/table.h"

#include <algorithm>

namespace ridgeline::tables {
namespace {

constexpr size_t kMaxLinesBeforeHeader = 1'000'000;
constexpr size_t kMaxQuote = 1 << 16;

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; });
}

/// With ASCII in place of its full-width forms, and of Arabic and Persian digits and marks.
std::string narrowed(std::string_view text) {
  std::string narrow;
  while (!text.empty()) {
    const auto byte = [&](size_t i) {
      return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
    };
    const int wide = byte(0) == 0xEF ? 0xF000 | (byte(1) & 0x3F) << 6 | (byte(2) & 0x3F) : 0;
    const int arabic = (byte(0) & 0xFC) == 0xD8 ? (byte(0) & 0x1F) << 6 | (byte(1) & 0x3F) : 0;
    const auto [ascii, bytes] =
        wide >= 0xFF01 && wide <= 0xFF5E     ? std::pair(wide - 0xFEE0, 3)
        : arabic >= 0x660 && arabic <= 0x66C ? std::pair(int{"0123456789%.'"[arabic - 0x660]}, 2)
        : arabic >= 0x6F0 && arabic <= 0x6F9 ? std::pair('0' + arabic - 0x6F0, 2)
                                             : std::pair(int{text[0]}, 1);
    narrow += static_cast<char>(ascii);
    text.remove_prefix(std::min(text.size(), static_cast<size_t>(bytes)));
  }
  return narrow;
}

/// A name in another script keeps its own characters.
std::string plainly_written(std::string cell) {
  if (is_ascii(cell)) return std::string(trimmed(cell));
  for (const std::string_view space : {"\u00A0", "\u2009", "\u202F", "\u3000"}) {
    for (size_t at = cell.find(space); at != std::string::npos; at = cell.find(space, at))
      cell.replace(at, space.size(), " ");
  }
  const std::string narrow = narrowed(cell);
  return std::string(trimmed(is_ascii(narrow) ? narrow : cell));
}

/// A row may begin with one of a spreadsheet's errors, which is no comment.
bool is_comment(std::string_view line) {
  return line.starts_with("==") || line.starts_with("**") ||
         (line.starts_with('#') &&
          !is_one_of(line.substr(0, line.find_first_of(",;\t\"")),
                     {"#DIV/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!"}));
}

/// Takes one row off the text. A quote that never closes is plain text.
Row take_row(std::string_view& text, char separator) {
  Row row(1);
  size_t at = 0;
  for (; at < text.size() && text[at] != '\n' && text[at] != '\r'; ++at) {
    if (text[at] == separator) {
      if (separator != ' ' || !row.back().empty()) row.emplace_back();
      continue;
    }
    if (text[at] == '"' && trimmed(row.back()).empty()) {
      const std::string_view near = text.substr(0, at + kMaxQuote);
      size_t close = near.find('"', at + 1);
      while (close != std::string_view::npos && near.substr(close, 2) == "\"\"")
        close = near.find('"', close + 2);
      if (close != std::string_view::npos) {
        for (++at; at < close; at += text[at] == '"' ? 2 : 1) row.back() += text[at];
        continue;
      }
    }
    row.back() += text[at];
  }
  text.remove_prefix(std::min(at + 1, text.size()));
  for (std::string& one : row) one = plainly_written(std::move(one));
  if (separator == ' ' && row.back().empty()) row.pop_back();
  return row;
}

std::string_view first_line(std::string_view text) {
  return {text.begin(),
          std::find_if(text.begin(), text.end(), [](char c) { return c == '\n' || c == '\r'; })};
}

Heading heading_of(std::string_view text) {
  text = without_prefix(text, "\xEF\xBB\xBF");  // where files were joined
  const size_t open = text.ends_with(')')   ? text.rfind(" (")
                      : text.ends_with(']') ? text.rfind(" [")
                                            : std::string_view::npos;
  if (open == std::string_view::npos) return {std::string(text)};
  return {std::string(text.substr(0, open)),
          std::string(text.substr(open + 2, text.size() - open - 3))};
}

std::optional<Table> as_header(std::string_view line,
                               const std::function<bool(const Table&)>& is_known) {
  for (const char separator : line.starts_with('#') ? std::string_view(" ,;\t") : ",;\t") {
    std::string_view rest = without_prefix(line, "#");
    Table table{.separator = separator};
    for (const std::string& name : take_row(rest, separator))
      table.headings.push_back(heading_of(name));
    const bool is_parted_otherwise =
        table.headings.size() == 1 && line.find_first_of(",;\t") != std::string_view::npos;
    if (!is_parted_otherwise && is_known(table)) return table;
  }
  return std::nullopt;
}

bool fits_header(std::string_view line, const Table& table) {
  return take_row(line, table.separator).size() >= table.headings.size();
}

size_t empty_cells(const Row& row) { return static_cast<size_t>(std::ranges::count(row, "")); }

/// A row of totals has only its label and numbers.
bool has_several_words(const Row& row) {
  return std::ranges::count_if(row, [](auto& one) { return !one.empty() && !is_digit(one[0]); }) >
         1;
}

/// A kernel may be named "sum", but then its row is as full as the one above.
bool is_total(const Row& row, const Table& table) {
  if (table.rows.empty()) return false;
  const std::string& label = *std::ranges::find_if(row, [](auto& one) { return !one.empty(); });
  if (is_one_of(label, {"Total", "TOTAL", "Totals", "Grand Total"})) return true;
  return is_one_of(lower_case(split(label, ':')[0]),
                   {"total", "totals", "grand total", "subtotal", "sum", "average", "mean"}) &&
         row.size() - empty_cells(row) < table.headings.size() - empty_cells(table.rows.back());
}

}  // namespace

std::optional<size_t> Table::column(Words names) const {
  for (const std::string_view name : names) {
    for (size_t i = 0; i < headings.size(); ++i) {
      if (headings[i].name.size() == name.size() &&
          lower_case(headings[i].name) == lower_case(name))
        return i;
    }
  }
  return std::nullopt;
}

std::vector<Table> find_tables(std::string_view text,
                               const std::function<bool(const Table&)>& is_known, Author author) {
  std::vector<Table> tables;
  for (size_t lines = 0; !text.empty() && !(tables.empty() && lines > kMaxLinesBeforeHeader);
       ++lines) {
    const std::string_view line = first_line(text);
    const std::string_view start = trimmed(without_prefix(line, "\""));
    const bool is_data = !tables.empty() && !start.empty() && is_digit(start[0]);
    auto header = is_data || start.empty() ? std::nullopt : as_header(line, is_known);
    if (header) tables.push_back(std::move(*header));
    const bool is_below_header = !header && !tables.empty() && !start.empty();
    const bool is_remark = is_below_header && is_comment(start) &&
                           !(author == Author::kPerson && fits_header(line, tables.back()));
    if (is_remark) ++tables.back().comments;
    if (!is_below_header || is_remark) {
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      continue;
    }
    Table& table = tables.back();
    Row row = take_row(text, table.separator);
    if (empty_cells(row) == row.size()) continue;
    if (is_total(row, table) && !(author == Author::kPerson && has_several_words(row))) {
      ++table.total_rows;
      continue;
    }
    while (row.size() > table.headings.size() && row.back().empty()) row.pop_back();
    // Nsight Compute leaves out the five cells of a rule where there is none.
    const size_t least =
        table.headings.size() -
        (table.has({"Rule Name"}) ? std::min<size_t>(5, table.headings.size()) : 0);
    if (row.size() < least || row.size() > table.headings.size()) {
      ++table.skipped_rows;
      continue;
    }
    row.resize(table.headings.size());
    table.rows.push_back(std::move(row));
  }
  return tables;
}

}  // namespace ridgeline::tables
