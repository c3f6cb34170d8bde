// Which of the job's lines have the most ops that are not replayed, by sampling.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "interpreter.h"

namespace ridgeline::replay {

class Blame {
 public:
  /// Lines in these folders are charged to their callers.
  explicit Blame(std::vector<std::string> library_folders) : folders_(std::move(library_folders)) {}

  /// Charges the current line with the growth of this count. It may take the GIL.
  void charge(uint64_t unreplayed_ops) {
    constexpr uint64_t kOpsPerSample = 61;  // a prime, so as not to keep step with a loop
    const uint64_t ops = unreplayed_ops - charged_ops_;
    if (ops < kOpsPerSample) return;
    charged_ops_ = unreplayed_ops;
    ops_by_line_[current_line([&](std::string_view file) { return !is_library(file); })] += ops;
  }

  const std::map<std::string, uint64_t>& ops_by_line() const { return ops_by_line_; }

 private:
  bool is_library(std::string_view file) const {
    return std::ranges::any_of(folders_, [&](auto& folder) { return file.starts_with(folder); });
  }

  std::vector<std::string> folders_;
  std::map<std::string, uint64_t> ops_by_line_;
  uint64_t charged_ops_ = 0;
};

}  // namespace ridgeline::replay
