#include "render/json.h"

#include "formats/json_writer.h"
#include "hardware/description.h"
#include "ridgeline/diff.h"
#include "ridgeline/report.h"
#include "ridgeline/whatif.h"

namespace ridgeline {
namespace {

void write_totals(JsonWriter& json, const Totals& totals) {
  json.key("totals").object([&] {
    json.field("kernels", totals.kernels);
    json.field("kernel_time_us", totals.kernel_time_us);
    json.field("gpu_busy_us", totals.gpu_busy_us);
    json.field("gpu_span_us", totals.gpu_span_us);
  });
}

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

void write_fixes(JsonWriter& json, const Report& report) {
  const auto ranked = [&](const RankedFix& fix) {
    write_advice(json, fix);
    json.field("step_ms", fix.step_ms);
    write_range(json, "step_ms_range", fix.step_ms_range);
  };
  json.key("fixes").objects(report.fixes, ranked);
  json.key("combination").object_or_null(report.combination, [&](const Combination& all) {
    json.key("fixes").objects(all.fixes, [&](const FixAdvice& fix) { write_advice(json, fix); });
    json.field("step_ms", all.step_ms);
    write_range(json, "step_ms_range", all.step_ms_range);
  });
  json.key("not_worth_it").objects(report.not_worth_it, ranked);
  write_declined(json, report.declined);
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

void write_row(JsonWriter& json, const Row& row) {
  json.field("name", row.name);
  json.field("calls", row.calls);
  json.field("time_us", row.time_us);
}

void write_findings(JsonWriter& json, const KernelRow& kernel) {
  json.key("findings").objects(kernel.findings, [&](const Finding& finding) {
    json.field("id", finding.id);
    json.field("saving_fraction", finding.saving_fraction);
    write_range(json, "saving_fraction_range", finding.saving_fraction_range);
    json.field("saving_ms", finding.saving_ms);
    json.field("evidence", finding.evidence);
    json.field("how", finding.how);
    json.field("recipe", finding.recipe);
  });
  json.key("inside").object_or_null(kernel.inside, [&](const KernelInside& inside) {
    json.field("limit", or_null(inside.limit));
    json.field("done", inside.is_done);
    json.field("summary", inside.summary);
    json.field("compute_fraction", inside.compute_fraction);
    json.field("tflop_s", inside.tflop_s);
    json.field("occupancy_fraction", inside.occupancy_fraction);
    json.field("occupancy_limit", or_null(inside.occupancy_limit));
    json.key("levels").objects(inside.levels, [&](const MemoryLevel& level) {
      json.field("name", level.name);
      json.field("use_fraction", level.use_fraction);
      json.field("hit_fraction", level.hit_fraction);
      json.field("gb_s", level.gb_s);
      json.field("flop_per_byte", level.flop_per_byte);
    });
    json.key("stalls").objects(inside.stalls, [&](const Stall& stall) {
      json.field("reason", stall.reason);
      json.field("fraction", stall.fraction);
    });
  });
}

void write_logs(JsonWriter& json, const std::vector<GpuLog>& logs) {
  json.key("logs").objects(logs, [&](const GpuLog& log) {
    json.field("gpu", or_null(log.gpu));
    json.field("samples", log.samples);
    json.field("duration_s", log.duration_s);
    json.field("power_w", log.power_w);
    json.field("peak_power_w", log.peak_power_w);
    json.field("sm_mhz", log.sm_mhz);
    json.field("temperature_c", log.temperature_c);
    json.field("busy_fraction", log.busy_fraction);
    json.field("peak_memory_mib", log.peak_memory_mib);
    json.field("throttled", log.throttled);
  });
}

void write_tables(JsonWriter& json, const Report& report) {
  json.key("ops").objects(report.ops, [&](const OpRow& op) {
    write_row(json, op);
    json.field("shapes", op.shapes);
    json.field("class", op.op_class);
    json.field("flop", op.flop);
    json.field("bytes", op.bytes);
    json.field("tflop_s", op.tflop_s);
    json.field("gb_s", op.gb_s);
    json.field("roof_fraction", op.roof_fraction);
    json.field("limit", or_null(op.limit));
    json.field("tensor_cores", op.tensor_cores);
  });
  json.key("kernels").objects(report.kernels, [&](const KernelRow& kernel) {
    write_row(json, kernel);
    json.field("short_name", kernel.short_name);
    json.field("class", kernel.op_class);
    json.field("graph_calls", kernel.graph_calls);
    write_findings(json, kernel);
  });
  const auto plain_row = [&](const Row& row) { write_row(json, row); };
  json.key("classes").objects(report.classes, plain_row);
  json.key("annotations").objects(report.annotations, plain_row);
}

void write_ranks(JsonWriter& json, const Report& report) {
  json.key("ranks").objects(report.ranks, [&](const RankSummary& rank) {
    json.field("rank", rank.rank);
    json.field("path", rank.path);
    write_totals(json, rank.totals);
    json.field("profiled_ms", rank.profiled_ms);
    json.field("exposed_communication_ms", rank.exposed_communication_ms);
    json.field("bound", rank.bound);
    json.field("clock_offset_ms", rank.clock_offset_ms);
    json.field("waiting_ms", rank.waiting_ms);
    json.field("late_ms", rank.late_ms);
    json.key("steps").objects(rank.steps, [&](const RankStep& step) {
      json.field("number", step.number);
      json.field("profiled_ms", step.profiled_ms);
      json.field("late_ms", step.late_ms);
    });
  });
  json.key("stragglers").objects(report.stragglers, [&](const Straggler& straggler) {
    json.field("rank", straggler.rank);
    json.field("cause", straggler.cause);
    json.field("evidence", straggler.evidence);
    json.field("late_ms", straggler.late_ms);
    json.field("step_ms", straggler.step_ms);
    write_range(json, "step_ms_range", straggler.step_ms_range);
  });
  json.key("collectives").objects(report.collectives, [&](const CollectiveRow& row) {
    json.field("op", row.op);
    json.field("ranks", row.ranks);
    json.field("calls", row.calls);
    json.field("bytes", row.bytes);
    json.field("waiting_ms", row.waiting_ms);
    json.field("transfer_ms", row.transfer_ms);
    json.field("exposed_ms", row.exposed_ms);
    json.field("bus_gb_s", row.bus_gb_s);
    json.field("link_fraction", row.link_fraction);
  });
}

void write_warnings(JsonWriter& json, const std::vector<Warning>& warnings) {
  json.key("warnings").objects(warnings, [&](const Warning& warning) {
    json.field("id", warning.id);
    json.field("count", warning.count);
    json.field("message", warning.message);
  });
}

}  // namespace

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

std::string to_json(const Report& report) {
  JsonWriter json;
  json.object([&] {
    json.field("schema", kSchema);
    json.field("path", report.path);
    json.field("device_name", or_null(report.device_name));
    json.field("gpu", or_null(report.gpu));
    write_totals(json, report.totals);
    json.key("step").object([&] {
      json.field("count", report.step.count);
      json.field("source", report.step.source);
      json.field("kernels", report.step.kernels);
      json.field("profiled_ms", report.step.profiled_ms);
      json.field("real_ms", report.step.real_ms);
      write_range(json, "real_ms_range", report.step.real_ms_range);
      json.field("measured", report.step.is_measured);
    });
    write_verdict(json, report.verdict);
    json.field("basis", report.basis);
    write_fixes(json, report);
    write_time(json, "real_time", report.real_time);
    write_path(json, report.critical_path);
    write_time(json, "profiled_time", report.profiled_time);
    json.key("communication").object([&] {
      json.field("total_ms", report.communication_total_ms);
      json.field("exposed_ms", report.profiled_time.communication_ms);
      json.field("overlapped_ms",
                 report.communication_total_ms - report.profiled_time.communication_ms);
      json.field("pipeline_bubble_ms", report.pipeline_bubble_ms);
    });
    json.key("utilisation").object([&] {
      json.field("flop_fraction", report.utilisation.flop_fraction);
      json.field("bandwidth_fraction", report.utilisation.bandwidth_fraction);
      json.field("unmodelled_fraction", report.utilisation.unmodelled_fraction);
      json.field("graph_fraction", report.utilisation.graph_fraction);
      json.field("compiled_fraction", report.utilisation.compiled_fraction);
    });
    json.key("memory").object([&] { json.field("peak_mib", report.peak_memory_mib); });
    json.key("power").object_or_null(report.power, [&](const MeasuredPower& power) {
      json.field("power_w", power.power_w);
      json.field("energy_j", power.energy_j);
      json.field("sm_mhz", power.sm_mhz);
      json.field("temperature_c", power.temperature_c);
      json.field("throttled", power.throttled);
      json.field("measured", power.is_measured);
    });
    write_warnings(json, report.warnings);
    json.key("idle").objects(report.idle, [&](const IdleCause& idle) {
      json.field("cause", idle.cause);
      json.field("op", or_null(idle.op));
      json.field("source", or_null(idle.source));
      json.field("gaps", idle.gaps);
      json.field("step_ms", idle.step_ms);
    });
    write_logs(json, report.logs);
    write_ranks(json, report);
    write_tables(json, report);
  });
  return std::move(json).finish();
}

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
    json.key("replay_check").object_or_null(whatif.replay_check, [&](const ReplayCheck& check) {
      json.field("recorded_span_ms", check.recorded_span_ms);
      json.field("replayed_span_ms", check.replayed_span_ms);
      json.field("unexplained_ms", check.unexplained_ms);
    });
    write_warnings(json, whatif.warnings);
  });
  return std::move(json).finish();
}

std::string to_json(const Diff& diff) {
  JsonWriter json;
  const auto side = [&](const char* key, const DiffSide& of) {
    json.key(key).object([&] {
      json.field("path", of.path);
      json.field("gpu", or_null(of.gpu));
      json.field("step_ms", of.step_ms);
      write_range(json, "step_ms_range", of.step_ms_range);
      json.field("measured", of.is_measured);
      json.field("kernels", of.kernels);
      json.field("energy_j", of.energy_j);
      json.field("peak_mib", of.peak_memory_mib);
      write_verdict(json, of.verdict);
      write_time(json, "time", of.time);
    });
  };
  const auto cause = [&](const DiffCause& of) {
    json.field("kind", of.kind);
    json.field("name", of.name);
    json.field("class", or_null(of.op_class));
    json.field("before_ms", of.before_ms);
    json.field("after_ms", of.after_ms);
    json.field("change_ms", of.after_ms - of.before_ms);
    json.field("before", of.before);
    json.field("after", of.after);
  };
  json.object([&] {
    json.field("schema", kSchema);
    side("before", diff.before);
    side("after", diff.after);
    json.field("change_fraction", diff.change_fraction);
    json.field("noise_fraction", diff.noise_fraction);
    json.field("significant", diff.is_significant);
    json.key("causes").objects(diff.causes, cause);
    json.key("classes").objects(diff.classes, cause);
    write_warnings(json, diff.warnings);
  });
  return std::move(json).finish();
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
