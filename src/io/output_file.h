#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ridgeline {

/// Writes the file whole or not at all. Throws `Error`.
void write_file(const std::string& path, std::string_view content);

/// Throws `Error` if `output` is, or links to, one of the inputs.
void refuse_to_overwrite(const std::string& output, std::span<const std::string> inputs);

}  // namespace ridgeline
