#include "decode/load.h"

#include <fmt/core.h>

#include <array>

#include "base/io/byte_source.h"
#include "base/text.h"
#include "decode/reader.h"
#include "decode/timeline/link.h"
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

/// Other profilers' files, by words near their start or by the ends of their names.
void refuse_other_profilers(std::string_view path, std::string_view head) {
  constexpr size_t kStartBytes = 256;
  const auto begins_with = [&](Words words) {
    return contains_any(head.substr(0, kStartBytes), words);
  };
  const auto is_named = [&](Words ends) {
    return any_in(ends, [&](std::string_view end) { return path.ends_with(end); });
  };
  const char* refusal =
      begins_with({"brain.Event:"})
          ? "TensorBoard's log of scalars. Give the folder that holds it and a profile."
      : is_named({".pftrace", ".perfetto-trace", ".perfetto_trace"})
          ? "a Perfetto trace. With rocprofv3, record with --output-format json."
      : is_named({".hatchet"})
          ? "a tree of totals from Triton's Proton, with no timeline. Record with `ridgeline run`."
      : begins_with({"speedscope.app"}) ? "a speedscope profile, as py-spy writes, with no GPU in "
                                          "it. Record with `ridgeline run`."
      : is_named({".prof", ".pstats"}) && contains(head, {"\0", 1})
          ? "a profile from cProfile or pprof, with no GPU in it. Record with `ridgeline run`."
      : begins_with({"-chakra."})
          ? "PyTorch's execution trace, which has no times. Give the profiler's own trace."
      : begins_with({"\"viztracer_metadata\""})
          ? "a VizTracer trace, with no GPU in it. Record with `ridgeline run`."
          : nullptr;
  if (refusal != nullptr) throw Error(std::string("it is ") + refusal);
}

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

constexpr std::array kReaders{
#define READER(name) &readers::name::kReader,
#include "base/lists.h"
#include "decode/readers.def"
#undef READER
};

Timeline read_any(const std::string& path, const ReadSettings& settings) {
  ByteSource source(path);
  const std::string head(source.peek(kSniffBytes));
  const ReaderInput input{path, head, source, settings};
  // A protocol buffer begins with a new line, and then with any byte at all.
  if (!readers::xplane::kReader.recognises(input)) refuse_foreign(head, source);
  refuse_other_profilers(path, head);
  const auto found = std::find_if(kReaders.begin(), kReaders.end(),
                                  [&](const Reader* reader) { return reader->recognises(input); });
  std::optional<Timeline> timeline = found == kReaders.end() ? std::nullopt : (*found)->read(input);
  if (!timeline) {
    throw Error(fmt::format(
        "it is not a trace, {}. Give what torch.profiler, JAX, TensorFlow, Nsight Systems, Nsight "
        "Compute (--csv), "
        "rocprof or nvidia-smi wrote.",
        head.find('\0') == std::string::npos ? "or a table with a header that is known"
                                             : "and has NUL bytes, which no table has"));
  }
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

}  // namespace ridgeline
