#include "render/json.h"
#include "ridgeline/whatif.h"

namespace ridgeline {
namespace {

void write_running_costs(JsonWriter& json, const StepPrediction& step) {
  const std::optional<MeasuredPower>& power = step.power;
  json.field("power_w", power ? std::optional(power->power_w) : std::nullopt);
  json.field("energy_j", power ? std::optional(power->energy_j) : std::nullopt);
  json.field("sm_mhz", power ? power->sm_mhz : std::nullopt);
  json.field("temperature_c", power ? power->temperature_c : std::nullopt);
  json.field("throttled", power && !power->throttled.empty());
  json.field("cost_per_million_steps", step.cost_per_million_steps);
  json.field("gpus", step.gpus);
  json.field("batches", step.batches);
  json.field("peak_mib", step.peak_mib);
  json.field("fits", step.fits);
  json.field("tokens_per_s", step.tokens_per_s);
}

void write_hardware(JsonWriter& json, const WhatIf& whatif) {
  json.field("hardware", whatif.hardware);
  json.key("variants").objects(whatif.variants, [&](const Variant& variant) {
    json.field("name", variant.name);
    json.field("step_ms", variant.step.step_ms);
    write_range(json, "step_ms_range", variant.step.step_ms_range);
    write_running_costs(json, variant.step);
    json.field("obstacle", or_null(variant.obstacle));
    json.field("basis", variant.basis);
    json.field("chosen", variant.is_chosen);
    json.field("efficiency", variant.efficiency);
  });
  for (const auto& [key, cache] :
       {std::pair{"cache_before", whatif.cache_before}, {"cache_after", whatif.cache_after}}) {
    json.key(key).object_or_null(cache, [&](const CacheUse& use) {
      json.field("hit_fraction", use.hit_fraction);
      json.field("hbm_bytes", use.hbm_bytes);
      json.field("stall_ms", use.stall_ms);
    });
  }
}

void write_scaling(JsonWriter& json, const WhatIf& whatif) {
  json.key("ranks").objects(whatif.ranks, [&](const RankPrediction& rank) {
    json.field("rank", rank.rank);
    json.field("before_ms", rank.before_ms);
    json.field("after_ms", rank.after_ms);
    json.field("recorded_span_ms", rank.recorded_span_ms);
    json.field("replayed_span_ms", rank.replayed_span_ms);
  });
  json.key("reliability").object_or_null(whatif.reliability, [&](const Reliability& reliability) {
    json.field("hours_between_failures", reliability.hours_between_failures);
    json.field("checkpoint_interval_s", reliability.checkpoint_interval_s);
    json.field("restarting_fraction", reliability.restarting_fraction);
    json.field("carrying_on_fraction", reliability.carrying_on_fraction);
  });
}

void write_prediction(JsonWriter& json, std::string_view key, const StepPrediction& step) {
  json.key(key).object([&] {
    json.field("step_ms", step.step_ms);
    write_range(json, "step_ms_range", step.step_ms_range);
    write_verdict(json, step.verdict);
    write_time(json, "time", step.time);
    write_path(json, step.critical_path);
    json.field("gpu", or_null(step.gpu));
    write_running_costs(json, step);
  });
}

}  // namespace

std::string to_json(const WhatIf& whatif) {
  JsonWriter json;
  json.object([&] {
    json.field("schema", kSchema);
    json.field("path", whatif.path);
    json.field("batch_scale", whatif.batch_scale);
    write_prediction(json, "before", whatif.before);
    write_prediction(json, "after", whatif.after);
    json.key("applied").objects(whatif.applied,
                                [&](const FixAdvice& fix) { write_advice(json, fix); });
    write_declined(json, whatif.declined);
    json.field("basis", whatif.basis);
    json.field("assumptions", whatif.assumptions);
    write_hardware(json, whatif);
    write_scaling(json, whatif);
    json.field("largest_batch_scale", whatif.largest_batch_scale);
    json.key("replay_check").object_or_null(whatif.replay_check, [&](const ReplayCheck& check) {
      json.field("recorded_span_ms", check.recorded_span_ms);
      json.field("replayed_span_ms", check.replayed_span_ms);
      json.field("unexplained_ms", check.unexplained_ms);
    });
    write_warnings(json, whatif.warnings);
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
