#pragma once

#include <string>
#include <string_view>

namespace ridgeline {

/// It stays text wherever it stands, and makes no mention and no link.
std::string markdown_text(std::string_view text);
/// As code, where that is safe.
std::string markdown_name(std::string_view name);

}  // namespace ridgeline
