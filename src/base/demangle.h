#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

namespace ridgeline {

/// A C++ symbol as it was written; any other name as it is.
inline std::string demangled(std::string_view name) {
  constexpr size_t kMax = 4096;  // the demangler works on the stack
  std::string text(name);
  if (!name.starts_with("_Z") || name.size() > kMax) return text;
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr), &std::free);
  return plain ? plain.get() : text;
}

}  // namespace ridgeline
