#pragma once

#include "report/results/common_fields.h"
#include "ridgeline/results/kernels.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const Row& of) {
  field.of_type("Row");
  field("name", of.name);
  field("calls", of.calls);
  field("time_us", of.time_us, "on the GPU, over the whole file");
}

template <typename List>
void list_fields(List& field, const OpRow& of) {
  field.of_type("Op");
  list_fields(field, static_cast<const Row&>(of));
  field("shapes", of.shapes);
  field("class", of.op_class);
  field("flop", of.flop, "of one call");
  field("bytes", of.bytes, "of one call");
  field("tflop_s", of.tflop_s);
  field("gb_s", of.gb_s);
  field("roof_fraction", of.roof_fraction);
  field("limit", or_null(of.limit), "`compute`, `memory`, `cache` or `latency`");
  field("tensor_cores", of.tensor_cores);
}

template <typename List>
void list_fields(List& field, const Finding& of) {
  field.of_type("Finding");
  field("id", of.id);
  field("saving_fraction", of.saving_fraction, "of the kernel's time");
  field("saving_fraction_range", of.saving_fraction_range);
  field("saving_ms", of.saving_ms, "of GPU time in a step");
  field("evidence", of.evidence);
  field("how", of.how);
  field("recipe", of.recipe);
}

template <typename List>
void list_fields(List& field, const MemoryLevel& of) {
  field.of_type("MemoryLevel");
  field("name", of.name);
  field("use_fraction", of.use_fraction);
  field("hit_fraction", of.hit_fraction);
  field("gb_s", of.gb_s);
  field("flop_per_byte", of.flop_per_byte);
}

template <typename List>
void list_fields(List& field, const Stall& of) {
  field.of_type("Stall");
  field("reason", of.reason);
  field("fraction", of.fraction);
}

template <typename List>
void list_fields(List& field, const KernelInside& of) {
  field.of_type("KernelInside");
  field("limit", or_null(of.limit), "`hbm`, `l2`, `l1`, `compute` or `latency`");
  field("done", of.is_done, "whether it is near enough to its roofline to leave alone");
  field("summary", of.summary);
  field("compute_fraction", of.compute_fraction);
  field("tflop_s", of.tflop_s);
  field("occupancy_fraction", of.occupancy_fraction, "that its launch allows");
  field("occupancy_limit", or_null(of.occupancy_limit));
  field("levels", of.levels, "the roofline of L1, L2 and HBM");
  field("stalls", of.stalls);
}

template <typename List>
void list_fields(List& field, const KernelRow& of) {
  field.of_type("Kernel");
  list_fields(field, static_cast<const Row&>(of));
  field("short_name", of.short_name);
  field("class", of.op_class);
  field("graph_calls", of.graph_calls);
  field("findings", of.findings, "best first");
  field("inside", of.inside, "of its longest launch");
}

template <typename List>
void list_fields(List& field, const GpuLog& of) {
  field.of_type("GpuLog");
  field("gpu", or_null(of.gpu));
  field("samples", of.samples);
  field("duration_s", of.duration_s);
  field("power_w", of.power_w);
  field("peak_power_w", of.peak_power_w);
  field("sm_mhz", of.sm_mhz);
  field("temperature_c", of.temperature_c);
  field("busy_fraction", of.busy_fraction);
  field("peak_memory_mib", of.peak_memory_mib);
  field("throttled", of.throttled);
}

}  // namespace ridgeline
