#pragma once

#include <cstdint>

namespace ridgeline {

struct Span {
  int64_t start_ns = 0;
  int64_t end_ns = 0;

  double duration_ns() const { return static_cast<double>(end_ns - start_ns); }
  bool holds(int64_t time_ns) const { return start_ns <= time_ns && time_ns < end_ns; }
};

}  // namespace ridgeline
