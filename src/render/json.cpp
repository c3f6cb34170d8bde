#include "render/json.h"

#include "hardware/description.h"

namespace ridgeline {

void write_advice(JsonWriter& json, const FixAdvice& fix) {
  json.field("id", fix.id);
  json.field("evidence", fix.evidence);
  json.field("how", fix.how);
  json.field("numerics", fix.numerics);
  json.field("assumption", or_null(fix.assumption));
  json.field("recipe", or_null(fix.recipe));
}

void write_declined(JsonWriter& json, const std::vector<DeclinedFix>& declined) {
  json.key("declined").objects(declined, [&](const DeclinedFix& fix) {
    json.field("id", fix.id);
    json.field("reason", fix.reason);
    json.field("blocked", fix.is_blocked);
  });
}

void write_path(JsonWriter& json, const std::vector<PathStretch>& path) {
  json.key("critical_path").objects(path, [&](const PathStretch& stretch) {
    json.field("lane", stretch.lane);
    json.field("waited_for", stretch.waited_for);
    json.field("first_op", stretch.first_op);
    json.field("last_op", stretch.last_op);
    json.field("time_ms", stretch.time_ms);
  });
}

void write_warnings(JsonWriter& json, const std::vector<Warning>& warnings) {
  json.key("warnings").objects(warnings, [&](const Warning& warning) {
    json.field("id", warning.id);
    json.field("count", warning.count);
    json.field("message", warning.message);
  });
}

void write_time(JsonWriter& json, std::string_view key, const TimeSplit& time) {
  json.key(key).object([&] {
    json.field("busy_ms", time.busy_ms());
    json.field("compute_ms", time.compute_ms);
    json.field("memory_ms", time.memory_ms);
    json.field("other_kernels_ms", time.other_kernels_ms);
    json.field("communication_ms", time.communication_ms);
    json.field("transfer_ms", time.transfer_ms);
    json.field("idle_ms", time.idle_ms);
  });
}

void write_verdict(JsonWriter& json, const Verdict& verdict) {
  json.key("verdict").object([&] {
    json.field("bound", verdict.bound);
    json.field("reason", verdict.reason);
  });
}

void write_gpu(JsonWriter& json, const Gpu& gpu) {
  for (const auto& field : gpu_text_fields()) json.field(field.key, gpu.*field.member);
  for (const auto& field : gpu_number_fields()) json.field(field.key, gpu.*field.member);
}

std::string to_json(const std::vector<Gpu>& gpus) {
  JsonWriter json;
  json.object([&] {
    json.field("schema", kSchema);
    json.key("gpus").objects(gpus, [&](const Gpu& gpu) { write_gpu(json, gpu); });
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
