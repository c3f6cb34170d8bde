#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/text.h"

namespace ridgeline {

/// "9 and 14", or "0-8, 10, 11 and others", from sorted ranks.
inline std::string list_ranks(std::span<const int> ranks) {
  constexpr size_t kMaxParts = 8;
  constexpr size_t kShortestRun = 5;
  std::vector<std::string> parts;
  size_t at = 0;
  while (at < ranks.size() && parts.size() < kMaxParts) {
    size_t end = at + 1;
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    parts.push_back(std::to_string(ranks[at]));
    const bool is_run = end - at >= kShortestRun;
    if (is_run) parts.back() += "-" + std::to_string(ranks[end - 1]);
    at = is_run ? end : at + 1;
  }
  if (at < ranks.size()) parts.push_back("others");
  if (parts.size() < 2) return join(parts, "");
  return join(std::span(parts).first(parts.size() - 1), ", ") + " and " + parts.back();
}

}  // namespace ridgeline
