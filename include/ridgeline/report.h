#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/error.h"

// The fields of these results are described, under their JSON names, in docs/reference.md.
namespace ridgeline {

struct Totals {
  uint64_t kernels = 0;
  double kernel_time_us = 0;
  double gpu_busy_us = 0;
  double gpu_span_us = 0;
};

struct Range {
  double low = 0;
  double high = 0;
};

/// Where a step's time goes. The parts add up to the step.
struct TimeSplit {
  double compute_ms = 0;
  double memory_ms = 0;
  double other_kernels_ms = 0;
  double communication_ms = 0;  // only what no other kernel hides
  double transfer_ms = 0;       // likewise
  double idle_ms = 0;

  double busy_ms() const {
    return compute_ms + memory_ms + other_kernels_ms + communication_ms + transfer_ms;
  }
  double total_ms() const { return busy_ms() + idle_ms; }
};

struct Verdict {
  std::string bound;
  std::string reason;
};

struct FixAdvice {
  std::string id;
  std::string evidence;
  std::string how;
  std::string numerics;
  std::string assumption;
  std::string recipe;
};

struct RankedFix : FixAdvice {
  double step_ms = 0;
  Range step_ms_range;
};

struct Combination {
  std::vector<FixAdvice> fixes;
  double step_ms = 0;
  Range step_ms_range;
};

struct DeclinedFix {
  std::string id;
  std::string reason;
  bool is_blocked = false;  // by something in the job, rather than missing from the trace
};

struct PathStretch {
  std::string lane;
  std::string waited_for;
  std::string first_op;
  std::string last_op;
  double time_ms = 0;
};

struct IdleCause {
  std::string cause;
  std::string op;
  std::string source;
  double gaps = 0;  // in a step
  double step_ms = 0;
};

struct Utilisation {
  std::optional<double> flop_fraction;
  std::optional<double> bandwidth_fraction;
  double unmodelled_fraction = 0;
  double graph_fraction = 0;
  double compiled_fraction = 0;
};

struct MeasuredPower {
  double power_w = 0;
  double energy_j = 0;  // a step
  std::optional<double> sm_mhz;
  std::optional<double> temperature_c;
  std::vector<std::string> throttled;
  bool is_measured = true;  // rather than modelled
};

struct Row {
  std::string name;
  uint64_t calls = 0;
  double time_us = 0;
};

struct OpRow : Row {
  std::string shapes;
  std::string op_class;
  std::optional<double> flop;  // of one call
  std::optional<double> bytes;
  std::optional<double> tflop_s;
  std::optional<double> gb_s;
  std::optional<double> roof_fraction;
  std::string limit;
  std::optional<bool> tensor_cores;
};

/// The steps of one kind, in a job that serves a language model.
struct StepKind {
  std::string name;
  uint64_t count = 0;
  double real_ms = 0;
  Range real_ms_range;
  std::optional<double> requests;
  std::optional<double> tokens;
  std::optional<double> context_tokens;  // of the mean request
  Verdict verdict;
  Utilisation utilisation;
  std::vector<RankedFix> fixes;
  std::vector<OpRow> ops;
};

struct StepSummary {
  uint64_t count = 0;
  std::string source;
  double kernels = 0;
  double profiled_ms = 0;
  double real_ms = 0;  // with no profiler
  Range real_ms_range;
  bool is_measured = false;
  std::vector<StepKind> kinds;
};

struct Serving {
  std::string engine;
  std::optional<double> time_to_first_token_ms;
  std::optional<double> time_per_token_ms;
  std::optional<double> tokens_per_s;
  std::optional<double> joules_per_million_tokens;
  std::optional<double> cost_per_million_tokens;
  std::optional<double> weight_bytes;  // that a decode step reads
  std::optional<double> kv_cache_bytes;
  std::optional<double> decode_bound_ms;
  std::vector<std::string> advice;
};

struct MemoryUse {
  double weights_mib = 0;
  double gradients_mib = 0;
  double optimizer_mib = 0;
  double activations_mib = 0;
  double kv_cache_mib = 0;
  double other_mib = 0;
  double fragmentation_mib = 0;  // reserved but free, and so not in the total

  double total_mib() const {
    return weights_mib + gradients_mib + optimizer_mib + activations_mib + kv_cache_mib + other_mib;
  }
};

/// Tensors of one size from one place.
struct LargeTensor {
  std::string op;
  std::string source;
  double each_mib = 0;
  double count = 1;
};

struct MemoryReport {
  std::string basis;  // "allocator", "peak" or "estimate"; empty if nothing is known
  std::optional<MemoryUse> at_peak;
  std::vector<MemoryUse> curve;
  std::vector<LargeTensor> largest;
};

struct MemoryRemedy {
  std::string id;
  double peak_mib = 0;
  std::string cost;
  std::string how;
};

struct OutOfMemory {
  std::string phase;
  std::string source;
  double requested_mib = 0;
  double capacity_mib = 0;
  double needed_mib = 0;
  MemoryUse held;
  std::vector<LargeTensor> largest;
  std::vector<MemoryRemedy> remedies;  // cheapest first
};

struct Finding {
  std::string id;
  double saving_fraction = 0;  // of the kernel's time
  Range saving_fraction_range;
  std::optional<double> saving_ms;  // of a step, if there is a timeline
  std::string evidence;
  std::string how;
  std::string recipe;
};

/// One level of memory, as a kernel uses it.
struct MemoryLevel {
  std::string name;
  std::optional<double> use_fraction;
  std::optional<double> hit_fraction;
  std::optional<double> gb_s;
  std::optional<double> flop_per_byte;
};

struct Stall {
  std::string reason;
  double fraction = 0;
};

/// What the counters, or the launch alone, say of a kernel's longest launch.
struct KernelInside {
  std::string limit;  // hbm, l2, l1, compute or latency; empty with no counters
  bool is_done = false;
  std::string summary;
  std::optional<double> compute_fraction;
  std::optional<double> tflop_s;
  std::optional<double> occupancy_fraction;  // that its launch allows
  std::string occupancy_limit;
  std::vector<MemoryLevel> levels;
  std::vector<Stall> stalls;
};

struct KernelRow : Row {
  std::string short_name;
  std::string op_class;
  uint64_t graph_calls = 0;
  std::vector<Finding> findings;
  std::optional<KernelInside> inside;
};

struct Warning {
  std::string id;
  uint64_t count = 0;
  std::string message;
};

/// One GPU in a log from nvidia-smi. The figures are means.
struct GpuLog {
  std::string gpu;
  uint64_t samples = 0;
  std::optional<double> duration_s;
  std::optional<double> power_w;
  std::optional<double> peak_power_w;
  std::optional<double> sm_mhz;
  std::optional<double> temperature_c;
  std::optional<double> busy_fraction;
  std::optional<double> peak_memory_mib;
  std::vector<std::string> throttled;
};

/// Collectives of one kind and size of group. The figures are for one rank in one step.
struct CollectiveRow {
  std::string op;
  std::optional<uint32_t> ranks;
  double calls = 0;
  double bytes = 0;
  std::optional<double> waiting_ms;  // for the last rank; unknown from one trace
  double transfer_ms = 0;
  double exposed_ms = 0;
  std::optional<double> bus_gb_s;
  std::optional<double> link_fraction;
};

struct Straggler {
  int rank = 0;
  std::string cause;
  std::string evidence;
  double late_ms = 0;  // in a step
  double step_ms = 0;  // if it and the worse ones were cured
  Range step_ms_range;
};

struct RankStep {
  int64_t number = 0;
  double profiled_ms = 0;
  double late_ms = 0;
};

struct RankSummary {
  std::string path;
  std::optional<int> rank;
  Totals totals;
  double profiled_ms = 0;
  double exposed_communication_ms = 0;
  std::string bound;
  double clock_offset_ms = 0;
  double waiting_ms = 0;
  double late_ms = 0;
  std::vector<RankStep> steps;
};

/// What a page draws, beyond the figures.
struct Pictures;

struct Report {
  std::string path;  // of several ranks, the one that the rest of the report describes
  std::string device_name;
  std::string gpu;  // empty if it is not in the catalogue
  std::string basis;
  Totals totals;
  StepSummary step;
  Verdict verdict;
  std::vector<RankedFix> fixes;
  std::optional<Combination> combination;
  std::vector<RankedFix> not_worth_it;
  std::vector<DeclinedFix> declined;
  TimeSplit real_time;
  std::vector<PathStretch> critical_path;
  TimeSplit profiled_time;
  double communication_total_ms = 0;
  std::vector<IdleCause> idle;
  Utilisation utilisation;
  std::optional<double> peak_memory_mib;
  std::optional<MeasuredPower> power;
  std::vector<OpRow> ops;
  std::vector<KernelRow> kernels;
  std::vector<Row> classes;
  std::vector<Row> annotations;
  std::vector<RankSummary> ranks;
  std::vector<Warning> warnings;
  std::shared_ptr<const Pictures> pictures;
  std::vector<GpuLog> logs;
  std::vector<CollectiveRow> collectives;
  std::vector<Straggler> stragglers;
  double pipeline_bubble_ms = 0;
  std::optional<Serving> serving;
  std::string described_kind;  // if the rest is about one kind of step
  MemoryReport memory;
  std::optional<OutOfMemory> out_of_memory;
};

struct Options {
  std::string gpu;                // a catalogue name or a TOML file; empty: the trace's own
  std::optional<double> step_ms;  // the true step, if it has been timed with no profiler
  int threads = 0;                // 0: one for each core, up to 8
  double max_memory_gib = 0;      // 0: half of the machine's memory
  /// Called during a read, one call at a time, with the fraction done if it is known.
  std::function<void(const std::string& path, std::optional<double> fraction)> on_progress;
  bool draws_pictures = false;  // of the step before and after each fix, for `to_html`
  std::string kind;             // of the served steps to describe: "prefill", "decode" or "mixed"
  std::string model;  // a config.json or a name, for the shapes that a server's graphs hide
  std::vector<std::string> prices;  // of an hour: "GPU=X", or files of such lines
};

/// Analyses traces, folders of them, or stdin ("-"). Throws `Error` if none can be used.
Report report(const std::vector<std::string>& paths, const Options& options = {});

std::string to_json(const Report& report);
/// One page that works offline.
std::string to_html(const Report& report);

}  // namespace ridgeline
