#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

/// In a list of fixes, it has the job's hooks choose the rest while the job runs.
inline constexpr std::string_view kAuto = "auto";

/// Checks lists such as "amp,workers=4", or the tune.json that holds one, and gives one fix a word,
/// in order. Throws `Error`.
std::vector<std::string> applicable_choices(std::span<const std::string> lists);

}  // namespace ridgeline
