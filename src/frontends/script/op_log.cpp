#include "frontends/script/op_log.h"

#include <array>

#include "decode/json_file.h"
#include "decode/kineto/envelope.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

double logged_amount(std::string_view text) { return static_cast<double>(logged_count(text)); }

LoggedCall read_call(JsonCursor& json) {
  LoggedCall call;
  const char* start = json.position();
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    if (key == "name") call.name = value;
    if (key == "kind") call.kind = value;
    if (key == "dims") call.inputs.dims = value;
    if (key == "types") call.inputs.types = value;
    if (key == "strides") call.inputs.strides = value;
    if (key == "values") call.inputs.values = value;
    if (key == "dtype") call.dtype = parse_dtype(value);
    if (key == "bytes") call.bytes = logged_amount(value);
    if (key == "ranks") call.ranks = logged_amount(value);
    if (key == "allows_tf32") call.allows_tf32 = value == "true";
    if (key == "is_strided") call.is_strided = value == "true";
    if (key == "plan_per_mille") call.plan_share = logged_amount(value) / 1000;
    if (key == "is_pinned") call.is_pinned = value == "true";
  });
  call.text = {start, json.position()};
  return call;
}

void read_times(std::string_view times, LoggedCall& call) {
  call.host_ns = logged_amount(member_of(times, {"host_ns"}));
  for_each_item(member_of(times, {"kernels"}), [&](std::string_view kernel) {
    call.kernels.push_back(
        {unescape(member_of(kernel, {"name"})).text, logged_amount(member_of(kernel, {"ns"}))});
  });
}

/// [kind, number, stream, text]
LoggedEntry read_entry(JsonCursor& json, size_t calls) {
  constexpr auto kKinds = std::to_array<std::string_view>(
      {"open", "close", "do", "memory", "launch", "sync", "record", "wait", "flow"});
  const char* start = json.position();
  std::array<std::string_view, 4> cells;
  size_t count = 0;
  json.items([&] { cells[count++ % cells.size()] = json.value(); });
  const auto* const kind = std::ranges::find(kKinds, cells[0]);
  const int64_t number = logged_count(cells[1]);
  if (kind == kKinds.end() || (*kind == "launch" && static_cast<size_t>(number) >= calls))
    json.reject();
  return {static_cast<LoggedEntry::Kind>(kind - kKinds.begin()),
          number,
          logged_count(cells[2]),
          cells[3],
          {start, json.position()}};
}

}  // namespace

int64_t logged_count(std::string_view text) {
  return std::clamp<int64_t>(parse_scaled(text).value_or(0), 0, int64_t{1} << 50);
}

JsonCursor OpLog::keep(std::string json) {
  const size_t size = json.size();
  return JsonCursor(
      {texts_.emplace_back(std::move(json)).append(scan::kPadding, '\0').data(), size});
}

LoggedCall OpLog::make_call(std::string json) {
  JsonCursor cursor = keep(std::move(json));
  return read_call(cursor);
}

LoggedEntry OpLog::make_entry(std::string json) {
  JsonCursor cursor = keep(std::move(json));
  return read_entry(cursor, calls.size());
}

OpLog::OpLog(std::string text) {
  text.resize(text.size() - scan::kPadding);
  JsonCursor json = keep(std::move(text));
  size_t timed = 0;
  json.members([&](std::string_view key) {
    if (key == "calls") {
      json.items([&] { calls.push_back(read_call(json)); });
    } else if (key == "times") {
      json.items(
          [&] { timed < calls.size() ? read_times(json.value(), calls[timed++]) : json.reject(); });
    } else if (key == "whole_run") {
      whole_run = json.value();
    } else if (key == "steps") {
      json.items([&] {
        LoggedStep& step = steps.emplace_back();
        json.items([&] { step.push_back(read_entry(json, calls.size())); });
      });
    } else {
      kineto::read_member(json, key, envelope);
    }
  });
  const std::optional<double> version = envelope.recording.value_or(Recording()).op_log;
  if (version > kOpLogVersion)
    throw Error("it is a simulation by a newer release. Upgrade ridgeline.");
  if (!json.good() || steps.empty() || !envelope.recording || (version && timed < calls.size()))
    throw Error("the log of the simulated job is not whole. Copy it, or simulate the job, again.");
}

}  // namespace ridgeline
