#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::isolation {

/// Each is absolute, and has no links.
using Paths = std::vector<std::string>;

/// Or is that folder.
inline bool is_within(std::string_view path, std::string_view folder) {
  return folder == "/" ||
         (path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/'));
}

inline bool is_within_any(std::string_view path, const Paths& folders) {
  return std::any_of(folders.begin(), folders.end(),
                     [&](const std::string& folder) { return is_within(path, folder); });
}

/// With its links followed as far as it exists, or "".
inline std::string resolved(const std::filesystem::path& path) {
  std::error_code fault;
  std::string whole =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, fault), fault);
  if (whole.size() > 1 && whole.ends_with('/')) whole.pop_back();
  return whole;
}

}  // namespace ridgeline::isolation
