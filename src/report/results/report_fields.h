#pragma once

#include "report/results/auto_fields.h"
#include "report/results/kernel_fields.h"
#include "report/results/place_fields.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const Totals& of) {
  field.of_type("Totals");
  field("kernels", of.kernels);
  field("kernel_time_us", of.kernel_time_us);
  field("gpu_busy_us", of.gpu_busy_us, "the union of kernels, copies and memsets");
  field("gpu_span_us", of.gpu_span_us);
}

template <typename List>
void list_fields(List& field, const RankedFix& of) {
  field.of_type("Fix");
  list_fields(field, static_cast<const Advice&>(of));
  field("step_ms", of.step_ms, "with this fix alone");
  field("step_ms_range", of.step_ms_range);
  field("well_known", of.is_well_known, "so a report says so even if it would do harm");
}

template <typename List>
void list_fields(List& field, const Combination& of) {
  field.of_type("Combination");
  field("fixes", of.fixes);
  field("step_ms", of.step_ms);
  field("step_ms_range", of.step_ms_range);
}

template <typename List>
void list_fields(List& field, const Utilisation& of) {
  field.of_type("Utilisation");
  field("flop_fraction", of.flop_fraction, "of the peak rate, over the real step");
  field("bandwidth_fraction", of.bandwidth_fraction, "likewise");
  field("unmodelled_fraction", of.unmodelled_fraction, "of the steps' kernel time");
  field("graph_fraction", of.graph_fraction, "likewise");
  field("compiled_fraction", of.compiled_fraction, "likewise");
}

template <typename List>
void list_fields(List& field, const StepKind& of) {
  field.of_type("Kind");
  field("name", of.name);
  field("count", of.count);
  field("real_ms", of.real_ms);
  field("real_ms_range", of.real_ms_range);
  field("requests", of.requests);
  field("tokens", of.tokens);
  field("context_tokens", of.context_tokens, "of the mean request");
  field("verdict", of.verdict);
  field("utilisation", of.utilisation);
  field("fixes", of.fixes);
  field("ops", of.ops);
}

template <typename List>
void list_fields(List& field, const StepSummary& of) {
  field.of_type("Step");
  field("count", of.count);
  field("source", of.source,
        "`profiler-step`, `launch-pattern`, `forward-pass` or `whole-trace`; `none` with no "
        "timeline");
  field("kernels", of.kernels, "in the median step");
  field("profiled_ms", of.profiled_ms, "the median step as recorded");
  field("real_ms", of.real_ms, "the mean step with no profiler, pauses included");
  field("real_ms_range", of.real_ms_range);
  field("measured", of.is_measured, "whether `real_ms` was timed");
  field("timed", of.timed, "the steps in the run profile, which the next fields need");
  field("median_ms", of.median_ms);
  field("p99_ms", of.p99_ms);
  field("backward_passes", of.backward_passes, "in a step");
  field("updates", of.updates, "by any optimizer, in a step");
  field("gpu_busy_fraction", of.gpu_busy_fraction, "as the driver counts it");
  field("slowest", of.slowest);
  field("kind", or_null(of.kind), "of a served model's steps, the kind that the report describes");
  field("kinds", of.kinds, "each kind of a served model's steps");
}

template <typename List>
void list_fields(List& field, const Communication& of) {
  field.of_type("Communication");
  field("total_ms", of.total_ms);
  field("exposed_ms", of.exposed_ms);
  field("overlapped_ms", of.total_ms - of.exposed_ms);
  field("pipeline_bubble_ms", of.pipeline_bubble_ms);
}

template <typename List>
void list_fields(List& field, const MemoryUse& of) {
  field.of_type("MemoryUse");
  field("weights_mib", of.weights_mib);
  field("gradients_mib", of.gradients_mib);
  field("optimizer_mib", of.optimizer_mib);
  field("activations_mib", of.activations_mib);
  field("kv_cache_mib", of.kv_cache_mib);
  field("other_mib", of.other_mib);
  field("fragmentation_mib", of.fragmentation_mib, "reserved but free");
}

template <typename List>
void list_fields(List& field, const LargeTensor& of) {
  field.of_type("LargeTensor");
  field("op", of.op);
  field("source", or_null(of.source));
  field("each_mib", of.each_mib);
  field("count", of.count);
}

template <typename List>
void list_fields(List& field, const MemoryReport& of) {
  field.of_type("Memory");
  field("peak_mib", of.peak_mib, "allocated");
  field("basis", or_null(of.basis), "whether it was [measured or estimated](memory.md)");
  field("at_peak", of.at_peak);
  field("largest", of.largest, "live at the peak");
  field("curve", of.curve, "through the step");
}

template <typename List>
void list_fields(List& field, const MemoryRemedy& of) {
  field.of_type("MemoryRemedy");
  field("id", of.id);
  field("peak_mib", of.peak_mib);
  field("cost", of.cost);
  field("how", of.how);
}

template <typename List>
void list_fields(List& field, const MemoryGrowth& of) {
  field.of_type("MemoryGrowth");
  field("source", of.source, "the line that makes what is kept");
  field("step_mib", of.step_mib, "in each turn of its loop");
  field("keeps_graphs", of.keeps_graphs, "of autograd, which no backward pass uses");
  field("full_at_step", of.full_at_step, "the iteration that fills the GPU");
}

template <typename List>
void list_fields(List& field, const Simulation& of) {
  field.of_type("Simulation");
  field("fits", of.fits, "null if all that was seen fits, but not all was seen");
  field("unseen", or_null(of.unseen), "why the peak may be higher, and how to find out");
  field("room_mib", of.room_mib, "for tensors, on one GPU");
  field("gpus", of.gpus);
  field("peak_phase", of.peak_phase,
        "`loading`, `step`, `longest-batch`, `longest-answer`, `evaluation`, `saving` or `growth`");
  field("peak_source", or_null(of.peak_source));
  field("stranded_mib", of.stranded_mib, "by fragmentation, if that alone fills the GPU");
  field("growth", of.growth);
  field("batch", of.batch, "in the unit of `batch_setting`; or else the loader's, or the model's");
  field("batch_setting", or_null(of.batch_setting), "the flag, variable or line that sets it");
  field("largest_batch", of.largest_batch, "that was simulated and fits; 0 if none does");
  field("largest_batch_peak_mib", of.largest_batch_peak_mib);
  field("may_fit_more", of.may_fit_more, "since no larger batch could be tried");
  field("remedies", of.remedies, "if it does not fit; each was simulated");
  field("searched", of.is_searched, "for the largest batch and the remedies");
  field("samples_per_s", of.samples_per_s, "on all GPUs");
  field("tokens_per_s", of.tokens_per_s, "likewise, with padding");
  field("run_steps", of.run_steps);
  field("run_hours", of.run_hours, "of those steps");
  field("run_cost", of.run_cost, "on all GPUs, with `--price`");
  field("cost_per_million_steps", of.cost_per_million_steps, "likewise");
}

template <typename List>
void list_fields(List& field, const OutOfMemory& of) {
  field.of_type("OutOfMemory");
  field("phase", of.phase);
  field("source", or_null(of.source));
  field("requested_mib", of.requested_mib);
  field("capacity_mib", of.capacity_mib);
  field("needed_mib", of.needed_mib, "by the whole step");
  field("held", of.held);
  field("largest", of.largest);
  field("remedies", of.remedies, "cheapest first");
}

template <typename List>
void list_fields(List& field, const Serving& of) {
  field.of_type("Serving");
  field("engine", of.engine);
  field("time_to_first_token_ms", of.time_to_first_token_ms);
  field("time_per_token_ms", of.time_per_token_ms);
  field("tokens_per_s", of.tokens_per_s);
  field("joules_per_million_tokens", of.joules_per_million_tokens);
  field("cost_per_million_tokens", of.cost_per_million_tokens);
  field("weight_bytes", of.weight_bytes, "that a decode step reads");
  field("kv_cache_bytes", of.kv_cache_bytes, "likewise");
  field("decode_bound_ms", of.decode_bound_ms, "the time to read both once");
  field("advice", of.advice);
}

template <typename List>
void list_fields(List& field, const Power& of) {
  field.of_type("Power");
  field("power_w", of.power_w);
  field("energy_j", of.energy_j, "of one GPU in one step");
  field("sm_mhz", of.sm_mhz);
  field("temperature_c", of.temperature_c);
  field("throttled", of.throttled);
  field("measured", of.is_measured, "by `run`; otherwise it is modelled");
}

template <typename List>
void list_fields(List& field, const IdleCause& of) {
  field.of_type("IdleCause");
  field("cause", of.cause,
        "`input`, `sync`, `pageable-copy`, `allocation`, `host-work`, `launch`, `queued` (between "
        "queued "
        "kernels) or `unknown`");
  field("op", or_null(of.op));
  field("source", or_null(of.source));
  field("gaps", of.gaps);
  field("step_ms", of.step_ms);
}

template <typename List>
void list_fields(List& field, const RankStep& of) {
  field.of_type("RankStep");
  field("number", of.number);
  field("profiled_ms", of.profiled_ms);
  field("late_ms", of.late_ms);
}

template <typename List>
void list_fields(List& field, const RankSummary& of) {
  field.of_type("Rank");
  field("rank", of.rank);
  field("path", of.path);
  field("totals", of.totals);
  field("profiled_ms", of.profiled_ms);
  field("exposed_communication_ms", of.exposed_communication_ms);
  field("bound", of.bound);
  field("clock_offset_ms", of.clock_offset_ms);
  field("waiting_ms", of.waiting_ms);
  field("late_ms", of.late_ms);
  field("steps", of.steps);
}

template <typename List>
void list_fields(List& field, const Straggler& of) {
  field.of_type("Straggler");
  field("rank", of.rank);
  field("cause", of.cause);
  field("evidence", of.evidence);
  field("late_ms", of.late_ms, "in the mean step of the whole run, or else of the trace");
  field("step_ms", of.step_ms, "with it and those before it fixed");
  field("step_ms_range", of.step_ms_range);
  field("from_step", of.from_step, "when it began, if that was during the run");
  field("to_step", of.to_step, "when it recovered, if it did");
  field("late_then_ms", of.late_then_ms, "in a step between those two");
  field("place", or_null(of.place));
}

template <typename List>
void list_fields(List& field, const RankStack& of) {
  field.of_type("RankStack");
  field("ranks", of.ranks);
  field("culprit", of.is_culprit);
  field("state", of.state);
  field("place", or_null(of.place), "the innermost frame outside PyTorch and Python");
  field("frames", of.frames, "the outermost first");
}

template <typename List>
void list_fields(List& field, const Hang& of) {
  field.of_type("Hang");
  field("ranks", of.ranks, "the culprits");
  field("waiting_ranks", of.waiting_ranks);
  field("cause", of.cause, "[of the first culprit](hangs.md#who-is-blamed)");
  field("collective", or_null(of.collective), "in which others wait for a culprit");
  field("seconds", of.seconds, "for which it was seen; a dump does not tell");
  field("evidence", of.evidence);
  field("how", of.how);
  field("stacks", of.stacks, "the culprits' first");
}

template <typename List>
void list_fields(List& field, const MfuLoss& of) {
  field.of_type("MfuLoss");
  field("id", of.id);
  field("step_ms", of.step_ms);
  field("flop_fraction", of.flop_fraction, "of the peak, after this loss and those before it");
  field("how", of.how);
}

template <typename List>
void list_fields(List& field, const CollectiveRow& of) {
  field.of_type("Collective");
  field("op", of.op);
  field("ranks", of.ranks);
  field("calls", of.calls);
  field("bytes", of.bytes);
  field("total_ms", of.total_ms);
  field("waiting_ms", of.waiting_ms, "for the last rank; unknown unless the whole group is given");
  field("transfer_ms", of.transfer_ms, "the rest; likewise");
  field("exposed_ms", of.exposed_ms);
  field("bus_gb_s", of.bus_gb_s);
  field("link_fraction", of.link_fraction);
}

template <typename List>
void list_fields(List& field, const Report& of) {
  field.of_type("Report");
  field("schema", kSchema);
  field("path", of.path, "of the trace that is described");
  field("device_name", or_null(of.device_name));
  field("gpu", or_null(of.gpu), "that device's name in the catalogue");
  field("totals", of.totals, "over whole files, with devices and ranks pooled");
  field("step", of.step);
  field("verdict", of.verdict, "for the real step");
  field("basis", of.basis, "`validated` if the step and every advised fix are, or else `modelled`");
  field("fixes", of.fixes, "each that saves 4% or more alone, best first");
  field("combination", of.combination, "the best set with no lossy or blocked fix");
  field("not_worth_it", of.not_worth_it, "those that apply and save less");
  field("declined", of.declined);
  field("diagnoses", of.diagnoses,
        "each cause that costs 4% or more of the step, most expensive first");
  field("phases", of.phases, "they add up to the real step");
  field("host", of.host, "host time by function, most expensive first");
  field("modules", of.modules, "each with its children and its backward ops; a parent comes first");
  field("sources", of.sources, "kernel time by line, most expensive first");
  field("real_time", of.real_time);
  field("critical_path", of.critical_path, "it adds up to the real step");
  field("profiled_time", of.profiled_time);
  field("communication", of.communication, "in a recorded step");
  field("utilisation", of.utilisation);
  field("memory", of.memory);
  field("out_of_memory", of.out_of_memory, "of a job that died so");
  field("simulation", of.simulation, "of a recording from `run --simulate`");
  field("auto", of.auto_run, "of a recording from `run --apply auto`");
  field("serving", of.serving);
  field("power", of.power);
  field("warnings", of.warnings);
  field("idle", of.idle, "as recorded");
  field("logs", of.logs, "from nvidia-smi");
  field("ranks", of.ranks, "one for each file");
  field("stragglers", of.stragglers, "worst first");
  field("collectives", of.collectives, "for the mean rank in one step");
  field("mfu_losses", of.mfu_losses, "of a job on many GPUs, from the peak rate down to its MFU");
  field("hang", of.hang, "from `run`, or from flight-recorder dumps");
  field("ops", of.ops);
  field("kernels", of.kernels);
  field("classes", of.classes);
  field("annotations", of.annotations);
}

}  // namespace ridgeline
