#include "render/json.h"

#include "formats/json_writer.h"
#include "hardware/description.h"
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

void write_advice(JsonWriter& json, const FixAdvice& fix) {
  json.field("id", fix.id);
  json.field("evidence", fix.evidence);
  json.field("how", fix.how);
  json.field("numerics", fix.numerics);
  json.field("assumption", or_null(fix.assumption));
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

void write_prediction(JsonWriter& json, std::string_view key, const StepPrediction& step) {
  json.key(key).object([&] {
    json.field("step_ms", step.step_ms);
    write_range(json, "step_ms_range", step.step_ms_range);
    write_verdict(json, step.verdict);
    write_time(json, "time", step.time);
    write_path(json, step.critical_path);
  });
}

void write_row(JsonWriter& json, const Row& row) {
  json.field("name", row.name);
  json.field("calls", row.calls);
  json.field("time_us", row.time_us);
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
  });
  const auto plain_row = [&](const Row& row) { write_row(json, row); };
  json.key("classes").objects(report.classes, plain_row);
  json.key("annotations").objects(report.annotations, plain_row);
  json.key("ranks").objects(report.ranks, [&](const RankSummary& rank) {
    json.field("rank", rank.rank);
    json.field("path", rank.path);
    write_totals(json, rank.totals);
    json.field("profiled_ms", rank.profiled_ms);
    json.field("exposed_communication_ms", rank.exposed_communication_ms);
    json.field("bound", rank.bound);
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
    });
    write_warnings(json, report.warnings);
    json.key("idle").objects(report.idle, [&](const IdleCause& idle) {
      json.field("cause", idle.cause);
      json.field("op", or_null(idle.op));
      json.field("source", or_null(idle.source));
      json.field("gaps", idle.gaps);
      json.field("step_ms", idle.step_ms);
    });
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
    json.key("replay_check").object_or_null(whatif.replay_check, [&](const ReplayCheck& check) {
      json.field("recorded_span_ms", check.recorded_span_ms);
      json.field("replayed_span_ms", check.replayed_span_ms);
      json.field("unexplained_ms", check.unexplained_ms);
    });
    write_warnings(json, whatif.warnings);
  });
  return std::move(json).finish();
}

std::string to_json(const std::vector<Gpu>& gpus) {
  JsonWriter json;
  json.object([&] {
    json.field("schema", kSchema);
    json.key("gpus").objects(gpus, [&](const Gpu& gpu) {
      for (const auto& field : gpu_text_fields()) json.field(field.key, gpu.*field.member);
      for (const auto& field : gpu_number_fields()) json.field(field.key, gpu.*field.member);
    });
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
