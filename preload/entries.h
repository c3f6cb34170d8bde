#pragma once

#include <dirent.h>

#include <string_view>

#include "kernel.h"

namespace ridgeline::preload {

inline bool is_dots(std::string_view name) { return name == "." || name == ".."; }

/// Visits what the kernel lists in a folder, but for the dots, until a visit returns other than 0.
template <typename Visit>
long for_each_entry(int base, const char* path, Visit visit) {
  const Descriptor folder(base, path, O_RDONLY | O_DIRECTORY);
  if (*folder < 0) return *folder;
  alignas(dirent) std::array<char, 2048> buffer;
  while (true) {
    const long size = kernel(SYS_getdents64, *folder, buffer.data(), buffer.size());
    if (size <= 0) return size;
    for (long at = 0; at < size;) {
      const auto& entry = *reinterpret_cast<const dirent*>(buffer.data() + at);
      at += entry.d_reclen;
      if (is_dots(entry.d_name)) continue;
      if (const long result = visit(*folder, entry); result != 0) return result;
    }
  }
}

}  // namespace ridgeline::preload
