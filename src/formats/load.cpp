#include "formats/load.h"

#include <fmt/core.h>

#include <array>
#include <filesystem>

#include "base/text.h"
#include "formats/byte_source.h"
#include "formats/kineto/reader.h"
#include "profile/link.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr size_t kSniffBytes = size_t{64} << 10;

struct ForeignFormat {
  std::string_view magic;
  std::string_view refusal;
};
constexpr std::array<ForeignFormat, 7> kForeignFormats{{
    {"PK\x03\x04", "it is a zip archive. Unpack it, and give the trace inside."},
    {"\xfd\x37zXZ", "it is compressed with xz. Pipe it: xzcat FILE | ridgeline report -"},
    {"BZh", "it is compressed with bzip2. Pipe it: bzcat FILE | ridgeline report -"},
    {"SQLite format 3", "it is an SQLite database. Give a trace from torch.profiler."},
    {"NVIDIA Tegra Profiler", "it is an Nsight Systems report. Give a trace from torch.profiler."},
    {"version https://git-lfs", "it is a Git LFS pointer. Fetch the trace with git lfs pull."},
    {"<", "it is HTML or XML. If it is a download, fetch the raw file rather than its page."},
}};

void refuse_unless_json(ByteSource& source) {
  const std::string_view head = source.peek(kSniffBytes);
  const std::string_view text = trimmed(head);
  if (text.empty() && source.damage()) throw Error("its compression is damaged. Copy it again.");
  if (text.empty() && head.size() < kSniffBytes) {
    throw Error("it is empty. Check that the profiler finished writing it.");
  }
  if (text.empty() || text[0] == '{' || text[0] == '[') return;
  for (const ForeignFormat& format : kForeignFormats) {
    if (text.starts_with(format.magic)) throw Error(std::string(format.refusal));
  }
  if (head.size() > 262 && head.substr(257, 5) == "ustar") {
    throw Error("it is a tar archive. Unpack it, and give the trace or its folder.");
  }
  throw Error(
      "it is not a trace. Give the JSON that torch.profiler's export_chrome_trace() writes.");
}

}  // namespace

Timeline load_timeline(const std::string& path, const ReadSettings& settings) {
  const std::string shown = path == "-" ? "stdin" : path;
  try {
    ByteSource source(path);
    refuse_unless_json(source);
    Timeline timeline = kineto::read(source, settings);
    timeline.path = shown;
    link(timeline);
    return timeline;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", shown, error.what()));
  } catch (const std::bad_alloc&) {
    throw Error(fmt::format("{}: out of memory while reading it. Record fewer steps.", shown));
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
