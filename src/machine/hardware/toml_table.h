#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>

namespace ridgeline {

using TomlTable = std::map<std::string, std::variant<double, std::string>, std::less<>>;

/// Reads TOML that holds only numbers and strings. Throws `Error`, naming `source`.
/// This keeps toml11, which is slow to compile, in one file.
TomlTable parse_toml_table(std::string_view text, const std::string& source);
TomlTable read_toml_table(const std::string& path);

}  // namespace ridgeline
