#include "base/io/files.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/lists.h"
#include "base/units.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

namespace {

/// The newest of the profiles that JAX or TensorFlow left in a TensorBoard log folder, or "".
fs::path newest_profile(const fs::path& folder) {
  fs::path newest;
  for (const char* profiles : {"plugins/profile", "train/plugins/profile"}) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / profiles, absent)) {
      if (entry.is_directory(absent) && entry.path().filename() > newest.filename())
        newest = entry.path();
    }
  }
  return newest;
}

/// Beside HOST.xplane.pb lie the same profile in other forms, and the compiler's own files.
void drop_copies_of_profiles(std::vector<std::string>& files) {
  constexpr std::string_view kEnd = "xplane.pb";
  std::vector<std::string> stems;
  for (const std::string& file : files) {
    if (file.ends_with(kEnd)) stems.push_back(file.substr(0, file.size() - kEnd.size()));
  }
  std::erase_if(files, [&](const std::string& file) {
    return !file.ends_with(kEnd) && any_in(stems, [&](const std::string& stem) {
      return file == stem + "trace.json.gz" || file.ends_with(".pb") ||
             file == stem + "memory_profile.json.gz";
    });
  });
}

/// `seen` keeps a link from giving a folder twice.
std::vector<std::string> files_in(const fs::path& folder, std::set<fs::path>& seen) {
  std::error_code fault;
  if (!seen.insert(fs::canonical(folder, fault)).second) return {};
  if (const fs::path profile = newest_profile(folder); !profile.empty())
    return files_in(profile, seen);
  std::vector<std::string> files;
  std::set<fs::path> subfolders;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, fault)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name.starts_with("events.out.tfevents.")) continue;
    std::error_code unreadable;
    if (entry.is_regular_file(unreadable)) files.push_back(entry.path().string());
    if (entry.is_directory(unreadable)) subfolders.insert(entry.path());
  }
  if (fault)
    throw Error(
        fmt::format("{}: {}. Give a folder that can be read.", folder.string(), fault.message()));
  drop_copies_of_profiles(files);
  std::sort(files.begin(), files.end());
  if (!files.empty()) return files;
  for (const fs::path& subfolder : subfolders) append(files, files_in(subfolder, seen));
  return files;
}

}  // namespace

std::string read_whole(ByteSource& source, size_t max_bytes) {
  std::string bytes;
  constexpr size_t kPieceBytes = size_t{1} << 20;
  for (size_t got = kPieceBytes; got == kPieceBytes;) {
    const size_t size = bytes.size();
    if (size > max_bytes)
      throw Error(fmt::format("it is over the limit of {} for its kind. Give a part of it.",
                              format_bytes(static_cast<double>(max_bytes))));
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
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code fault;
    if (path == "-" || !fs::is_directory(path, fault)) {
      files.push_back(path);
      continue;
    }
    std::set<fs::path> seen;
    std::vector<std::string> inside = files_in(path, seen);
    if (inside.empty())
      throw Error(
          path +
          ": the folder has no files. Give a trace, or the folder that holds the ranks' traces.");
    append(files, std::move(inside));
  }
  return files;
}

}  // namespace ridgeline
