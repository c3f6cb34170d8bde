#include "frontends/script/step_log.h"

#include <array>

#include "base/lists.h"
#include "base/text.h"
#include "capture/record/spool.h"
#include "decode/kineto/envelope.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

int64_t whole_number(std::string_view text) { return parse_scaled(text).value_or(0); }

LoggedCall read_call(JsonCursor& json) {
  LoggedCall call;
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    if (key == "name") call.name = value;
    if (key == "kind") call.kind = value;
    if (key == "dims") call.inputs.dims = value;
    if (key == "types") call.inputs.types = value;
    if (key == "strides") call.inputs.strides = value;
    if (key == "values") call.inputs.values = value;
    if (key == "dtype") call.dtype = parse_dtype(call.dtype_text = value);
    if (key == "bytes") call.bytes = static_cast<double>(whole_number(value));
    if (key == "ranks") call.ranks = static_cast<double>(whole_number(value));
    if (key == "allows_tf32") call.allows_tf32 = value == "true";
    if (key == "is_strided") call.is_strided = value == "true";
    if (key == "is_pinned") call.is_pinned = value == "true";
  });
  return call;
}

/// [kind, number, stream, text]
LoggedEntry read_entry(JsonCursor& json) {
  constexpr auto kKinds = std::to_array<std::string_view>(
      {"open", "close", "do", "memory", "launch", "sync", "record", "wait"});
  std::array<std::string_view, 4> cells;
  size_t count = 0;
  json.items([&] { cells[count++ % cells.size()] = json.value(); });
  const auto* const kind = std::ranges::find(kKinds, cells[0]);
  if (kind == kKinds.end()) json.reject();
  return {static_cast<LoggedEntry::Kind>(kind - kKinds.begin()), whole_number(cells[1]),
          whole_number(cells[2]), cells[3]};
}

}  // namespace

StepLog::StepLog(const std::string& path) : text_(read_padded(path)) {
  JsonCursor json({text_.data(), text_.size() - scan::kPadding});
  json.members([&](std::string_view key) {
    if (key == "calls") return json.items([&] { calls.push_back(read_call(json)); });
    if (key == "steps") {
      return json.items([&] {
        steps.emplace_back();
        json.items([&] { steps.back().push_back(read_entry(json)); });
      });
    }
    const std::string_view value = json.value();
    if (key == "world_size") world_size = whole_number(value);
    kineto::read_recording_fact(key, value, recording);
  });
  if (!json.good() || steps.empty()) throw Error("the simulated job left a log that is not whole.");
}

}  // namespace ridgeline
