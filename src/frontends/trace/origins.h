#pragma once

#include <unordered_map>

#include "profile/timeline.h"
#include "work/origin.h"

namespace ridgeline {

/// The places in the user's code that a trace's events come from. Each is kept once.
class Origins {
 public:
  explicit Origins(const Timeline& timeline) : timeline_(timeline) {}
  /// It lasts as long as this does.
  const Origin& of(uint32_t host_event) const;

 private:
  const Timeline& timeline_;
  mutable std::unordered_map<StringId, Origin> by_frame_;
};

}  // namespace ridgeline
