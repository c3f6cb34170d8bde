#include "ui/render/scatter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "base/units.h"

namespace ridgeline {

std::string format_small(double value) {
  return value > 0 && value < 1
             ? fmt::format("{:.{}f}", value, 2 - static_cast<int>(std::floor(std::log10(value))))
             : format_figure(value);
}

void write_scatter(Screen& screen, std::span<const ScatterPoint> points, std::string_view x_title,
                   std::string_view y_title) {
  constexpr size_t kPlotRows = 7;
  constexpr size_t kPlotColumns = 56;
  const auto [left, right] = std::ranges::minmax(points, {}, &ScatterPoint::x);
  const auto [bottom, top] = std::ranges::minmax(points, {}, &ScatterPoint::y);
  const auto place = [](double value, double low, double high, size_t cells) {
    return static_cast<size_t>(std::lround(share(std::log(value / low), std::log(high / low)) *
                                           static_cast<double>(cells - 1)));
  };
  std::vector<std::string> rows(kPlotRows, std::string(kPlotColumns + points.size(), ' '));
  for (const auto& [mark, x, y] : points) {
    std::string& row = rows[kPlotRows - 1 - place(y, bottom.y, top.y, kPlotRows)];
    row[row.find(' ', place(x, left.x, right.x, kPlotColumns))] = mark;
  }
  screen.paragraph(y_title, Screen::Tone::kQuiet);
  for (size_t i = 0; i < kPlotRows; ++i) {
    const std::string label = i == 0               ? format_small(top.y)
                              : i + 1 == kPlotRows ? format_small(bottom.y)
                                                   : "";
    screen.code(fmt::format("{:>9} | {}", label, rows[i]));
  }
  screen.code(fmt::format("{:>9} +{}", "", std::string(kPlotColumns + 1, '-')));
  screen.code(fmt::format("{:12}{:<9}{:^38}{:>9}", "", format_small(left.x), x_title,
                          format_small(right.x)));
}

}  // namespace ridgeline
