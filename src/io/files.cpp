#include "io/files.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/units.h"
#include "ridgeline/error.h"

namespace ridgeline {

std::string read_whole(ByteSource& source, size_t most_bytes) {
  std::string bytes;
  constexpr size_t kPieceBytes = size_t{1} << 20;
  for (size_t got = kPieceBytes; got == kPieceBytes;) {
    const size_t size = bytes.size();
    if (size > most_bytes)
      throw Error(fmt::format("it is over the limit of {} for its kind. Give a part of it.",
                              format_bytes(static_cast<double>(most_bytes))));
    bytes.resize(size + kPieceBytes);
    got = source.read({bytes.data() + size, kPieceBytes});
    bytes.resize(size + got);
  }
  return bytes;
}

std::string read_text(const std::string& path) {
  constexpr size_t kLargestBytes = size_t{64} << 20;
  try {
    ByteSource source(path);
    std::string text = read_whole(source, kLargestBytes);
    if (source.damage()) throw Error("it is cut short or damaged. Copy it again.");
    return text;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
}

std::vector<std::string> expand_folders(const std::vector<std::string>& paths) {
  namespace fs = std::filesystem;
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code fault;
    if (path == "-" || !fs::is_directory(path, fault)) {
      files.push_back(path);
      continue;
    }
    std::vector<std::string> inside;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, fault)) {
      std::error_code unreadable;
      const bool hidden = entry.path().filename().string().starts_with('.');
      if (!hidden && entry.is_regular_file(unreadable)) inside.push_back(entry.path().string());
    }
    if (inside.empty()) {
      throw Error(fmt::format("{}: {}. Give a trace, or the folder that holds the ranks' traces.",
                              path, fault ? fault.message() : "the folder has no files"));
    }
    std::sort(inside.begin(), inside.end());
    files.insert(files.end(), inside.begin(), inside.end());
  }
  return files;
}

}  // namespace ridgeline
