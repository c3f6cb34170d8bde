#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

struct ScreenStyle {
  size_t width = 100;
  bool colour = false;
  bool details = false;  // power and energy, and the options that were never close
};

/// Text with its control characters made visible, so that a name cannot drive the terminal.
std::string defused(std::string_view text);

/// How a table's column holds its text.
enum class Fit : uint8_t {
  kLeft,
  kRight,
  kCut,   // left, and shortened if the table is too wide
  kWrap,  // left, and continued below; only for the last column
};

/// Lays out text for a terminal. Everything passed in is defused.
class Screen {
 public:
  enum class Tone : uint8_t { kPlain, kStrong, kQuiet, kWarning };
  struct Heading {
    std::string_view text;
    Fit fit;
  };
  using Cells = std::vector<std::string>;

  explicit Screen(ScreenStyle style) : style_(style) {}

  /// Wraps at spaces. Lines after the first are indented.
  void paragraph(std::string_view text, Tone tone = Tone::kPlain, size_t indent = 0);
  /// One line that never wraps, so that it can be copied.
  void code(std::string_view text);
  void table(const std::vector<Heading>& headings, std::vector<Cells> rows);
  void gap();
  bool shows_details() const { return style_.details; }

  std::string finish() && { return std::move(text_); }

 private:
  void line(std::string_view text, Tone tone);

  ScreenStyle style_;
  std::string text_;
};

}  // namespace ridgeline
