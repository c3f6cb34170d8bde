#pragma once

#include <algorithm>
#include <cstdint>

#include "base/span.h"

namespace ridgeline {

/// The union of spans that arrive in order of their start.
class Coverage {
 public:
  explicit Coverage(int64_t from_ns = INT64_MIN) : end_ns_(from_ns) {}

  /// Returns the time that this span covers and no earlier one did.
  double add(Span span) {
    const int64_t fresh_ns = std::max<int64_t>(0, span.end_ns - std::max(span.start_ns, end_ns_));
    end_ns_ = std::max(end_ns_, span.end_ns);
    total_ns_ += fresh_ns;
    return static_cast<double>(fresh_ns);
  }
  double total_ns() const { return static_cast<double>(total_ns_); }
  int64_t end_ns() const { return end_ns_; }

 private:
  int64_t end_ns_;
  int64_t total_ns_ = 0;
};

}  // namespace ridgeline
