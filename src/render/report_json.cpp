#include "render/json.h"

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

void write_ranked(JsonWriter& json, std::string_view key, const std::vector<RankedFix>& fixes) {
  json.key(key).objects(fixes, [&](const RankedFix& fix) {
    write_advice(json, fix);
    json.field("step_ms", fix.step_ms);
    write_range(json, "step_ms_range", fix.step_ms_range);
  });
}

void write_fixes(JsonWriter& json, const Report& report) {
  write_ranked(json, "fixes", report.fixes);
  json.key("combination").object_or_null(report.combination, [&](const Combination& all) {
    json.key("fixes").objects(all.fixes, [&](const FixAdvice& fix) { write_advice(json, fix); });
    json.field("step_ms", all.step_ms);
    write_range(json, "step_ms_range", all.step_ms_range);
  });
  write_ranked(json, "not_worth_it", report.not_worth_it);
  write_declined(json, report.declined);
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

void write_ops(JsonWriter& json, const std::vector<OpRow>& ops) {
  json.key("ops").objects(ops, [&](const OpRow& op) {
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
}

void write_tables(JsonWriter& json, const Report& report) {
  write_ops(json, report.ops);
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

void write_utilisation(JsonWriter& json, const Utilisation& utilisation) {
  json.key("utilisation").object([&] {
    json.field("flop_fraction", utilisation.flop_fraction);
    json.field("bandwidth_fraction", utilisation.bandwidth_fraction);
    json.field("unmodelled_fraction", utilisation.unmodelled_fraction);
    json.field("graph_fraction", utilisation.graph_fraction);
    json.field("compiled_fraction", utilisation.compiled_fraction);
  });
}

void write_kinds(JsonWriter& json, const std::vector<StepKind>& kinds) {
  json.key("kinds").objects(kinds, [&](const StepKind& kind) {
    json.field("name", kind.name);
    json.field("count", kind.count);
    json.field("real_ms", kind.real_ms);
    write_range(json, "real_ms_range", kind.real_ms_range);
    json.field("requests", kind.requests);
    json.field("tokens", kind.tokens);
    json.field("context_tokens", kind.context_tokens);
    write_verdict(json, kind.verdict);
    write_utilisation(json, kind.utilisation);
    write_ranked(json, "fixes", kind.fixes);
    write_ops(json, kind.ops);
  });
}

void write_serving(JsonWriter& json, const std::optional<Serving>& found) {
  json.key("serving").object_or_null(found, [&](const Serving& serving) {
    json.field("engine", serving.engine);
    json.field("time_to_first_token_ms", serving.time_to_first_token_ms);
    json.field("time_per_token_ms", serving.time_per_token_ms);
    json.field("tokens_per_s", serving.tokens_per_s);
    json.field("joules_per_million_tokens", serving.joules_per_million_tokens);
    json.field("cost_per_million_tokens", serving.cost_per_million_tokens);
    json.field("weight_bytes", serving.weight_bytes);
    json.field("kv_cache_bytes", serving.kv_cache_bytes);
    json.field("decode_bound_ms", serving.decode_bound_ms);
    json.field("advice", serving.advice);
  });
}

void write_memory(JsonWriter& json, const Report& report) {
  const auto parts = [&](const MemoryUse& use) {
    json.field("weights_mib", use.weights_mib);
    json.field("gradients_mib", use.gradients_mib);
    json.field("optimizer_mib", use.optimizer_mib);
    json.field("activations_mib", use.activations_mib);
    json.field("kv_cache_mib", use.kv_cache_mib);
    json.field("other_mib", use.other_mib);
    json.field("fragmentation_mib", use.fragmentation_mib);
  };
  const auto tensor = [&](const LargeTensor& large) {
    json.field("op", large.op);
    json.field("source", or_null(large.source));
    json.field("each_mib", large.each_mib);
    json.field("count", large.count);
  };
  json.key("memory").object([&] {
    json.field("peak_mib", report.peak_memory_mib);
    json.field("basis", or_null(report.memory.basis));
    json.key("at_peak").object_or_null(report.memory.at_peak, parts);
    json.key("largest").objects(report.memory.largest, tensor);
    json.key("curve").objects(report.memory.curve, parts);
  });
  json.key("out_of_memory").object_or_null(report.out_of_memory, [&](const OutOfMemory& crash) {
    json.field("phase", crash.phase);
    json.field("source", or_null(crash.source));
    json.field("requested_mib", crash.requested_mib);
    json.field("capacity_mib", crash.capacity_mib);
    json.field("needed_mib", crash.needed_mib);
    json.key("held").object([&] { parts(crash.held); });
    json.key("largest").objects(crash.largest, tensor);
    json.key("remedies").objects(crash.remedies, [&](const MemoryRemedy& remedy) {
      json.field("id", remedy.id);
      json.field("peak_mib", remedy.peak_mib);
      json.field("cost", remedy.cost);
      json.field("how", remedy.how);
    });
  });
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
      json.field("kind", or_null(report.described_kind));
      write_kinds(json, report.step.kinds);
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
    write_utilisation(json, report.utilisation);
    write_memory(json, report);
    write_serving(json, report.serving);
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

}  // namespace ridgeline
