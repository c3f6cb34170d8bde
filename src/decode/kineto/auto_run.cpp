#include "decode/kineto/auto_run.h"

namespace ridgeline::kineto {
namespace {

/// Nothing for a null, or for a number that no time, count or ratio can be.
std::optional<double> measure_in(std::string_view value) {
  constexpr int kDecimals = 6;
  const std::optional<int64_t> millionths = parse_scaled(value, kDecimals);
  if (!millionths || *millionths < 0) return std::nullopt;
  return static_cast<double>(*millionths) / 1e6;
}

AutoFix read_auto_fix(JsonCursor& json) {
  AutoFix fix;
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    if (key == "id") fix.id = unescape(value).text;
    if (key == "kept") fix.is_kept = value == "true";
    if (key == "speedup") fix.speedup = measure_in(value);
  });
  return fix;
}

AutoPhase read_auto_phase(JsonCursor& json) {
  AutoPhase phase;
  json.members([&](std::string_view key) {
    if (key == "fixes")
      return void(json.items([&] { phase.fixes.push_back(read_auto_fix(json)); }));
    const std::string_view value = json.value();
    if (key == "name") phase.name = unescape(value).text;
    if (key == "steps") phase.steps = measure_in(value).value_or(0);
    if (key == "seconds") phase.seconds = measure_in(value).value_or(0);
    if (key == "speedup") phase.speedup = measure_in(value);
  });
  return phase;
}

AutoSetback read_auto_setback(JsonCursor& json) {
  AutoSetback setback;
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    if (key == "id") setback.id = unescape(value).text;
    if (key == "failed") setback.has_failed = value == "true";
    if (key == "reason") setback.reason = unescape(value).text;
  });
  return setback;
}

}  // namespace

AutoRun read_auto_run(JsonCursor& json) {
  AutoRun run;
  json.members([&](std::string_view key) {
    if (key == "applied") {
      json.items([&] { run.applied.emplace_back(unescape(json.value()).text); });
    } else if (key == "phases") {
      json.items([&] { run.phases.push_back(read_auto_phase(json)); });
    } else if (key == "setbacks") {
      json.items([&] { run.setbacks.push_back(read_auto_setback(json)); });
    } else {
      const std::string_view value = json.value();
      if (key == "saved_s") run.saved_s = measure_in(value);
      if (key == "audit_s") run.audit_s = measure_in(value).value_or(0);
      if (key == "limit") run.limit = unescape(value).text;
    }
  });
  return run;
}

}  // namespace ridgeline::kineto
