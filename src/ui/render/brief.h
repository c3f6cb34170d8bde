#pragma once

#include <string>
#include <string_view>

namespace ridgeline {

inline constexpr size_t kMaxBriefBytes = 4000;

/// The answer in a result's JSON, under the same names. Figures are rounded, empty fields go, and
/// long lists keep their first rows. `omitted` names what else is left out, as "ops" or
/// "fixes[3:]".
std::string brief_json(std::string_view json);

std::string error_json(std::string_view message);

}  // namespace ridgeline
