#pragma once

#include <string>
#include <vector>

#include "formats/read_settings.h"
#include "profile/timeline.h"

namespace ridgeline {

/// Reads a file, or stdin for "-", whose format is recognised by content. Throws `Error`.
Timeline load_timeline(const std::string& path, const ReadSettings& settings = {});

/// A small file, or stdin, as UTF-8. Throws `Error`, naming it.
std::string read_text(const std::string& path);

/// Replaces each folder by the visible files in it, in name order. Throws `Error` if it has none.
std::vector<std::string> expand_folders(const std::vector<std::string>& paths);

}  // namespace ridgeline
