#pragma once

#include "report/results/common_fields.h"
#include "ridgeline/results/whatif.h"

namespace ridgeline {

template <typename List>
void list_running_costs(List& field, const Outcome& of) {
  const std::optional<Power>& power = of.power;
  field("power_w", power ? std::optional(power->power_w) : std::nullopt, "of one GPU");
  field("energy_j", power ? std::optional(power->energy_j) : std::nullopt,
        "of one GPU in one step");
  field("sm_mhz", power ? power->sm_mhz : std::nullopt);
  field("temperature_c", power ? power->temperature_c : std::nullopt);
  field("throttled", power && !power->throttled.empty());
  field("cost_per_million_steps", of.cost_per_million_steps, "on all GPUs");
  field("gpus", of.gpus);
  field("batches", of.batches, "of the recorded size, in a step on all GPUs");
  field("peak_mib", of.peak_mib, "on one GPU");
  field("fits", of.fits);
  field("tokens_per_s", of.tokens_per_s, "on all GPUs");
}

template <typename List>
void list_fields(List& field, const Outcome& of) {
  field.of_type("Outcome");
  field("step_ms", of.step_ms);
  field("step_ms_range", of.step_ms_range);
  field("verdict", of.verdict);
  field("time", of.time);
  field("critical_path", of.critical_path);
  field("gpu", or_null(of.gpu));
  list_running_costs(field, of);
}

template <typename List>
void list_fields(List& field, const Variant& of) {
  field.of_type("Variant");
  field("name", of.name);
  field("step_ms", of.step.step_ms);
  field("step_ms_range", of.step.step_ms_range);
  list_running_costs(field, of.step);
  field("obstacle", or_null(of.obstacle), "why the job cannot run so");
  field("basis", of.basis);
  field("chosen", of.is_chosen);
  field("efficiency", of.efficiency, "batches a second on each GPU, over those before");
}

template <typename List>
void list_fields(List& field, const CacheUse& of) {
  field.of_type("CacheUse");
  field("hit_fraction", of.hit_fraction);
  field("hbm_bytes", of.hbm_bytes);
  field("stall_ms", of.stall_ms);
}

template <typename List>
void list_fields(List& field, const RankPrediction& of) {
  field.of_type("RankPrediction");
  field("rank", of.rank);
  field("before_ms", of.before_ms);
  field("after_ms", of.after_ms);
  field("recorded_span_ms", of.recorded_span_ms, "with `--check-replay`");
  field("replayed_span_ms", of.replayed_span_ms, "likewise");
}

template <typename List>
void list_fields(List& field, const Reliability& of) {
  field.of_type("Reliability");
  field("hours_between_failures", of.hours_between_failures);
  field("checkpoint_interval_s", of.checkpoint_interval_s);
  field("restarting_fraction", of.restarting_fraction,
        "of the time that does useful work, if a failure restarts the job");
  field("carrying_on_fraction", of.carrying_on_fraction,
        "the same, if the other replicas carry on");
}

template <typename List>
void list_fields(List& field, const ReplayCheck& of) {
  field.of_type("ReplayCheck");
  field("recorded_span_ms", of.recorded_span_ms);
  field("replayed_span_ms", of.replayed_span_ms);
  field("unexplained_ms", of.unexplained_ms, "stalls that no dependency explains");
}

template <typename List>
void list_fields(List& field, const WhatIf& of) {
  field.of_type("WhatIf");
  field("schema", kSchema);
  field("path", of.path);
  field("batch_scale", of.batch_scale);
  field("before", of.before);
  field("after", of.after);
  field("applied", of.applied);
  field("declined", of.declined,
        "a blocked fix is in both lists: it is applied as far as it can be");
  field("basis", of.basis, "`validated` only if every change is");
  field("assumptions", of.assumptions);
  field("hardware", of.hardware, "the other changes, in words");
  field("variants", of.variants, "the rows of a ranking, a sweep or a scaling curve");
  field("cache_before", of.cache_before, "if `--set` changed the memory system");
  field("cache_after", of.cache_after, "likewise");
  field("ranks", of.ranks, "from the replay across ranks");
  field("reliability", of.reliability, "with a cluster that has a failure rate");
  field("largest_batch_scale", of.largest_batch_scale, "that `--sweep batch` found to fit");
  field("replay_check", of.replay_check, "with `--check-replay`");
  field("warnings", of.warnings);
}

}  // namespace ridgeline
