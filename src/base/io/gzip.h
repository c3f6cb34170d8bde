#pragma once

#include <string>
#include <string_view>

namespace ridgeline {

std::string gzipped(std::string_view text);

}  // namespace ridgeline
