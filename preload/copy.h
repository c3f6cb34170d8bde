#pragma once

#include "kernel.h"

namespace ridgeline::preload {

enum class Content : uint8_t { kWhole, kNone };

/// Copies anything but a folder, with its mode and times. The copy appears whole or not at all.
long copy_entry(int from_folder, const char* from, int to_folder, const char* to, Content content,
                bool replaces);

/// Gives a copy the mode, the times and, if we may, the owner of its original.
void copy_style(const Status& original, int folder, const char* path);

/// As `renameat2`, but it copies what the kernel will not move between two filesystems.
long rename_anywhere(int from_folder, const char* from, int to_folder, const char* to,
                     unsigned flags);

}  // namespace ridgeline::preload
