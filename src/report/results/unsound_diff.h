#pragma once

#include <algorithm>
#include <string_view>

#include "ridgeline/results/diff.h"

namespace ridgeline {

/// The id of a warning which says that a diff's figures cannot be relied on.
inline constexpr std::string_view kUnsoundDiff = "not-comparable";

/// The first such warning, or null.
inline const Note* why_unsound(const Diff& diff) {
  const auto found = std::ranges::find(diff.warnings, kUnsoundDiff, &Note::id);
  return found == diff.warnings.end() ? nullptr : &*found;
}

}  // namespace ridgeline
