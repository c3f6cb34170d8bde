#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ridgeline {

/// NVIDIA's own formats are closed. If `head` begins one of them, this runs its exporter, and
/// returns what that wrote: an SQLite database or CSV. Throws `Error`, with the command, if it
/// cannot.
std::optional<std::string> export_nvidia_report(const std::string& path, std::string_view head);

}  // namespace ridgeline
