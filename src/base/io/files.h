#pragma once

#include <string>
#include <vector>

#include "base/io/byte_source.h"

namespace ridgeline {

/// All that is left of a source. Throws `Error` past the limit.
std::string read_whole(ByteSource& source, size_t max_bytes);

/// A small file, or stdin, as UTF-8. Throws `Error`, naming it.
std::string read_text(const std::string& path);

/// Replaces each folder by the visible files in it, in name order. A folder with no files stands
/// for its subfolders, as where each node writes to its own. Throws `Error` if they have none
/// either. A TensorBoard log folder stands for its newest profile.
std::vector<std::string> expand_folders(const std::vector<std::string>& paths);

}  // namespace ridgeline
