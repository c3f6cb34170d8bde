#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace ridgeline {

/// The open stream that a name such as "-" or /dev/stderr stands for.
std::optional<int> descriptor_named(std::string_view path);

/// Where the links lead, even if nothing is there yet.
std::filesystem::path link_target(const std::string& path);

[[noreturn]] void cannot_write(const std::string& path, std::error_code fault);

/// "-", or one of the system's names for it.
bool is_stdout(const std::string& path);

/// Whether two outputs would go to one place, which need not exist yet.
bool is_same_output(const std::string& a, const std::string& b);

/// Writes a file whole or not at all, and keeps its mode. "-" and the likes of /dev/stderr are
/// streams that are open already, and are added to. Throws `Error`.
void write_file(const std::string& path, std::string_view content);

}  // namespace ridgeline
