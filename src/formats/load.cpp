#include "formats/load.h"

#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "base/text.h"
#include "base/units.h"
#include "formats/byte_source.h"
#include "formats/exporter.h"
#include "formats/kineto/reader.h"
#include "formats/limits.h"
#include "formats/nsys.h"
#include "formats/tables/readers.h"
#include "profile/link.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr size_t kSniffBytes = size_t{64} << 10;

struct ForeignFormat {
  std::string_view magic;
  std::string_view refusal;
};
constexpr std::array<ForeignFormat, 5> kForeignFormats{{
    {"PK\x03\x04", "it is a zip archive. Unpack it, and give the trace inside."},
    {"\xfd\x37zXZ", "it is compressed with xz. Pipe it: xzcat FILE | ridgeline report -"},
    {"BZh", "it is compressed with bzip2. Pipe it: bzcat FILE | ridgeline report -"},
    {"version https://git-lfs", "it is a Git LFS pointer. Fetch the trace with git lfs pull."},
    {"<", "it is HTML or XML. If it is a download, fetch the raw file rather than its page."},
}};

constexpr std::string_view kSqliteMagic = "SQLite format 3";

void refuse_foreign(std::string_view head, const ByteSource& source) {
  const std::string_view text = trimmed(head);
  if (text.empty() && source.damage()) throw Error("its compression is damaged. Copy it again.");
  if (text.empty() && head.size() < kSniffBytes) {
    throw Error("it is empty. Check that the profiler finished writing it.");
  }
  for (const ForeignFormat& format : kForeignFormats) {
    if (text.starts_with(format.magic)) throw Error(std::string(format.refusal));
  }
  if (head.size() > 262 && head.substr(257, 5) == "ustar") {
    throw Error("it is a tar archive. Unpack it, and give the trace or its folder.");
  }
}

/// A program's output above a table may begin with a bracket too: "[INFO] ...".
bool is_json(std::string_view head) {
  const std::string_view text = trimmed(head);
  if (contains(text, "==PROF==") && !contains(text, "\"ph\"")) return false;
  const std::string_view inside = text.starts_with('[') ? trimmed(text.substr(1)) : text;
  return inside.empty() || inside[0] == '{' || inside[0] == ']';
}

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

bool is_plain_database(const std::string& path) {
  std::error_code absent;
  std::string magic(kSqliteMagic.size(), '\0');
  if (std::filesystem::is_regular_file(path, absent))
    std::ifstream(path).read(magic.data(), std::ssize(magic));
  return path != "-" && magic == kSqliteMagic;
}

Timeline read_any(const std::string& path, const ReadSettings& settings) {
  ByteSource source(path);
  const std::string head(source.peek(kSniffBytes));
  refuse_foreign(head, source);
  if (is_plain_database(path)) return read_nsys(Database::from_file(path), settings);
  if (is_json(head)) return kineto::read(source, settings);

  std::optional<std::string> bytes = export_nvidia_report(path, head);
  const bool is_database = head.starts_with(kSqliteMagic);
  if (!bytes && (is_database || head.find('\0') == std::string::npos))
    bytes = read_whole(
        source, is_database ? memory_limit_bytes(settings)
                            : std::min(kLargestTableBytes, memory_limit_bytes(settings) / 8));
  if (bytes && bytes->starts_with(kSqliteMagic))
    return read_nsys(Database::from_bytes(std::move(*bytes)), settings);
  std::optional<Timeline> timeline = bytes ? tables::read_tables(*bytes, settings) : std::nullopt;
  if (!timeline) {
    throw Error(
        "it is not a trace, or a table with a header that is known. Give what torch.profiler, "
        "Nsight Systems, Nsight Compute (--csv), rocprof or nvidia-smi wrote.");
  }
  if (source.damage()) timeline->oddities.add(*source.damage());
  return std::move(*timeline);
}

}  // namespace

Timeline load_timeline(const std::string& path, const ReadSettings& settings) {
  const std::string shown = path == "-" ? "stdin" : path;
  try {
    Timeline timeline = read_any(path, settings);
    timeline.path = shown;
    link(timeline);
    return timeline;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", shown, error.what()));
  } catch (const std::bad_alloc&) {
    throw Error(fmt::format("{}: out of memory while reading it. Record fewer steps.", shown));
  }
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
