#pragma once

#include <span>
#include <string_view>

#include "ui/render/screen.h"

namespace ridgeline {

struct ScatterPoint {
  char mark = '.';
  double x = 0;
  double y = 0;
};

/// On logarithmic scales, so no value may be 0. Of two points in one place, the later moves aside.
void write_scatter(Screen& screen, std::span<const ScatterPoint> points, std::string_view x_title,
                   std::string_view y_title);

/// About three significant digits, however small.
std::string format_small(double value);

}  // namespace ridgeline
