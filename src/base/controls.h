#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ridgeline {

/// A character that drives a terminal, or changes the order or the lines of the text around it.
struct Control {
  uint32_t code = 0;
  size_t bytes = 0;
};

/// `text` is the rest of some valid UTF-8.
inline std::optional<Control> leading_control(std::string_view text) {
  const auto byte = [&](size_t i) -> uint32_t { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < ' ' || byte(0) == 0x7F) return Control{byte(0), 1};
  if (byte(0) == 0xC2 && byte(1) < 0xA0) return Control{byte(1), 2};
  if (byte(0) != 0xE2) return std::nullopt;
  const uint32_t code = 0x2000 | (byte(1) & 0x3F) << 6 | (byte(2) & 0x3F);
  if ((code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069))
    return Control{code, 3};
  return std::nullopt;
}

}  // namespace ridgeline
