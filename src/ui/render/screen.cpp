#include "ui/render/screen.h"

#include <fmt/core.h>

#include <array>
#include <numeric>
#include <utility>

#include "base/controls.h"
#include "base/text.h"

namespace ridgeline {
namespace {

constexpr size_t kGutter = 2;
constexpr size_t kNarrowestCut = 12;
constexpr size_t kNarrowestWrap = 24;

bool starts_character(char c) { return (static_cast<unsigned char>(c) & 0xC0) != 0x80; }

size_t width_of(std::string_view text) {
  return static_cast<size_t>(std::count_if(text.begin(), text.end(), starts_character));
}

std::string cut_to(std::string text, size_t width) {
  if (width_of(text) <= width) return text;
  size_t end = 0;
  for (size_t kept = 0; kept < width - 2 || !starts_character(text[end]); ++end) {
    if (starts_character(text[end])) ++kept;
  }
  text.resize(end);
  return text + "..";
}

std::vector<std::string> wrapped(std::string_view text, size_t first_width, size_t later_width) {
  std::vector<std::string> lines(1);
  bool is_first_word = true;
  for (const std::string_view word : split(text, ' ')) {
    const size_t width = lines.size() == 1 ? first_width : later_width;
    if (!is_first_word && width_of(lines.back()) + 1 + width_of(word) > width) {
      lines.emplace_back(word);
      continue;
    }
    lines.back() += std::string(is_first_word ? "" : " ") + std::string(word);
    is_first_word = false;
  }
  return lines;
}

/// Narrows the widest column that may be narrowed until the table fits.
void squeeze(std::vector<size_t>& widths, const std::vector<Screen::Heading>& headings,
             size_t screen_width) {
  const auto slack = [&](size_t i) -> size_t {
    const Fit fit = headings[i].fit;
    if (fit != Fit::kCut && fit != Fit::kWrap) return 0;
    return widths[i] - std::min(widths[i], fit == Fit::kCut ? kNarrowestCut : kNarrowestWrap);
  };
  size_t total = std::accumulate(widths.begin(), widths.end(), kGutter * (widths.size() - 1));
  for (; total > screen_width; --total) {
    size_t widest = 0;
    for (size_t i = 1; i < widths.size(); ++i) widest = slack(i) > slack(widest) ? i : widest;
    if (slack(widest) == 0) return;
    --widths[widest];
  }
}

}  // namespace

std::string defused(std::string_view text) {
  std::string valid(text);
  repair_utf8(valid);
  std::string shown;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::optional<Control> control = leading_control(rest);
    if (control) {
      shown += control->code > 0xFF ? "\uFFFD" : fmt::format("\\x{:02x}", control->code);
    } else {
      shown += rest[0];
    }
    rest.remove_prefix(control ? control->bytes : 1);
  }
  return shown;
}

void Screen::line(std::string_view text, Tone tone) {
  constexpr std::array<std::string_view, 4> kCodes{"", "\x1b[1m", "\x1b[2m", "\x1b[33m"};
  text = text.substr(0, text.find_last_not_of(' ') + 1);
  const bool painted = style_.colour && tone != Tone::kPlain;
  text_ += fmt::format("{}{}{}\n", painted ? kCodes[static_cast<size_t>(tone)] : "", text,
                       painted ? "\x1b[0m" : "");
}

void Screen::gap() {
  if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
}

void Screen::paragraph(std::string_view text, Tone tone, size_t indent) {
  size_t lead = 0;
  for (const std::string& part : wrapped(defused(text), style_.width, style_.width - indent)) {
    line(std::string(lead, ' ') + part, tone);
    lead = indent;
  }
}

void Screen::code(std::string_view text) { line(defused(text), Tone::kPlain); }

void Screen::table(const std::vector<Heading>& headings, std::vector<Cells> rows) {
  if (rows.empty()) return;
  rows.insert(rows.begin(), Cells());
  for (const Heading& heading : headings) rows[0].emplace_back(heading.text);
  std::vector<size_t> widths(headings.size());
  for (Cells& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = defused(row[i]);
      widths[i] = std::max(widths[i], std::min(width_of(row[i]), style_.width));
    }
  }
  squeeze(widths, headings, style_.width);

  for (const Cells& row : rows) {
    const Tone tone = &row == rows.data() ? Tone::kQuiet : Tone::kPlain;
    std::string text;
    for (size_t i = 0; i < row.size(); ++i) {
      if (headings[i].fit == Fit::kWrap && i + 1 == row.size()) {
        const std::vector<std::string> parts = wrapped(row[i], widths[i], widths[i]);
        const std::string margin(width_of(text), ' ');
        for (size_t j = 0; j + 1 < parts.size(); ++j)
          line(std::exchange(text, margin) + parts[j], tone);
        text += parts.back();
        break;
      }
      const std::string cell = cut_to(row[i], widths[i]);
      const std::string padding(widths[i] - width_of(cell), ' ');
      text += headings[i].fit == Fit::kRight ? padding + cell : cell + padding;
      text.append(kGutter, ' ');
    }
    line(text, tone);
  }
}

}  // namespace ridgeline
