// The NAME.trace.json.gz that JAX and TensorFlow write beside an xplane.pb. Its events have no
// categories: the names of their processes and threads say what they are.

#include <map>

#include "base/text.h"
#include "decode/json_file.h"
#include "decode/reader.h"
#include "decode/xla/profile.h"

namespace ridgeline::readers::xla_json {
namespace {

// XLA drops all but the earliest, and leaves no sign of it.
constexpr size_t kMaxExportedEvents = 1'000'000;

struct Record {
  std::string_view phase;
  std::string name;
  int64_t pid = 0;
  int64_t tid = 0;
  std::optional<int64_t> start_ns;
  std::optional<int64_t> duration_ns;
  std::string_view args;
};

/// Calls `visit(record)` for each event that is whole. False if the text is damaged.
template <typename Visit>
bool for_each_record(const JsonFile& file, Visit visit) {
  constexpr int kNsDecimals = 3;
  JsonCursor json = file.cursor();
  json.members([&](std::string_view member) {
    if (member != "traceEvents") return void(json.value());
    json.items([&] {
      Record record;
      json.members([&](std::string_view key) {
        const std::string_view value = json.value();
        if (key == "ph") record.phase = value;
        if (key == "name") record.name = unescape(value).text;
        if (key == "pid") record.pid = parse_scaled(value).value_or(0);
        if (key == "tid") record.tid = parse_scaled(value).value_or(0);
        if (key == "ts") record.start_ns = parse_scaled(value, kNsDecimals);
        if (key == "dur") record.duration_ns = parse_scaled(value, kNsDecimals);
        if (key == "args") record.args = value;
      });
      if (json.good()) visit(record);
    });
  });
  return json.good();
}

bool recognises(const ReaderInput& input) {
  return trimmed(input.head).starts_with('{') && contains(input.head, "\"process_name\"") &&
         contains_any(input.head, {"/device:GPU:", "/device:TPU:", "/host:CPU"}) &&
         !contains(input.head, "\"deviceProperties\"");
}

std::optional<Timeline> read(const ReaderInput& input) {
  const JsonFile file(input);
  std::map<int64_t, std::string> planes;
  std::map<std::pair<int64_t, int64_t>, std::string> lines;
  size_t events = 0;
  int64_t last_start_ns = INT64_MIN;
  for_each_record(file, [&](const Record& record) {
    if (record.phase != "M") {
      events += record.start_ns ? 1 : 0;
      last_start_ns = std::max(last_start_ns, record.start_ns.value_or(INT64_MIN));
      return;
    }
    const std::string name = unescape(member_of(record.args, {"name"})).text;
    if (record.name == "process_name") planes[record.pid] = name;
    if (record.name == "thread_name") lines[{record.pid, record.tid}] = name;
  });

  xla::Profile profile(input.settings);
  const bool is_at_limit = events >= kMaxExportedEvents;
  if (is_at_limit) profile.timeline().defects.add(Defect::kEventLimit);
  const bool is_whole = for_each_record(file, [&](const Record& record) {
    if (record.phase != "X") return;
    xla::Event event{record.name, span_from(record.start_ns, record.duration_ns)};
    for_each_member(record.args, [&](std::string_view key, std::string_view value) {
      event.note(key, unescape(value).text);
    });
    // A step that was still running has lost the rest of its kernels.
    if (is_at_limit && event.step && event.span.end_ns > last_start_ns) return;
    profile.add(planes[record.pid], record.tid, lines[{record.pid, record.tid}], event);
  });
  if (!is_whole) profile.timeline().defects.add(input.source.damage().value_or(Defect::kTruncated));
  return std::move(profile).finish();
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::xla_json
