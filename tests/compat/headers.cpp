// Uses every name in the public headers of release 0.1.0. It only has to compile.

#include <type_traits>

#include "ridgeline/diff.h"
#include "ridgeline/gpu.h"
#include "ridgeline/whatif.h"

namespace ridgeline {

using std::optional;
using std::string;
using std::vector;

/// Takes members of exactly these types.
template <typename... Released, typename... Members>
void keep(const Members&... /*members*/) {
  static_assert((std::is_same_v<Released, Members> && ...));
}

void use(const Totals& of) {
  keep<uint64_t, double, double, double>(of.kernels, of.kernel_time_us, of.gpu_busy_us,
                                         of.gpu_span_us);
}
void use(const Range& of) { keep<double, double>(of.low, of.high); }
void use(const TimeSplit& of) {
  keep<double, double, double, double, double, double>(of.compute_ms, of.memory_ms,
                                                       of.other_kernels_ms, of.communication_ms,
                                                       of.transfer_ms, of.idle_ms);
}
void use(const Verdict& of) { keep<string, string>(of.bound, of.reason); }
void use(const FixAdvice& of) {
  keep<string, string, string, string, string, string>(of.id, of.evidence, of.how, of.numerics,
                                                       of.assumption, of.recipe);
}
void use(const RankedFix& of) { keep<double, Range>(of.step_ms, of.step_ms_range); }
void use(const Combination& of) {
  keep<vector<FixAdvice>, double, Range>(of.fixes, of.step_ms, of.step_ms_range);
}
void use(const DeclinedFix& of) { keep<string, string, bool>(of.id, of.reason, of.is_blocked); }
void use(const PathStretch& of) {
  keep<string, string, string, string, double>(of.lane, of.waited_for, of.first_op, of.last_op,
                                               of.time_ms);
}
void use(const IdleCause& of) {
  keep<string, string, string, double, double>(of.cause, of.op, of.source, of.gaps, of.step_ms);
}
void use(const Utilisation& of) {
  keep<optional<double>, optional<double>, double, double, double>(
      of.flop_fraction, of.bandwidth_fraction, of.unmodelled_fraction, of.graph_fraction,
      of.compiled_fraction);
}
void use(const MeasuredPower& of) {
  keep<double, double, optional<double>, optional<double>, vector<string>, bool>(
      of.power_w, of.energy_j, of.sm_mhz, of.temperature_c, of.throttled, of.is_measured);
}
void use(const Row& of) { keep<string, uint64_t, double>(of.name, of.calls, of.time_us); }
void use(const OpRow& of) {
  keep<string, string, optional<double>, optional<double>, optional<double>, optional<double>,
       optional<double>, string, optional<bool>>(of.shapes, of.op_class, of.flop, of.bytes,
                                                 of.tflop_s, of.gb_s, of.roof_fraction, of.limit,
                                                 of.tensor_cores);
}
void use(const StepKind& of) {
  keep<string, uint64_t, double, Range, optional<double>, optional<double>, optional<double>,
       Verdict, Utilisation, vector<RankedFix>, vector<OpRow>>(
      of.name, of.count, of.real_ms, of.real_ms_range, of.requests, of.tokens, of.context_tokens,
      of.verdict, of.utilisation, of.fixes, of.ops);
}
void use(const StepSummary& of) {
  keep<uint64_t, string, double, double, double, Range, bool, vector<StepKind>>(
      of.count, of.source, of.kernels, of.profiled_ms, of.real_ms, of.real_ms_range, of.is_measured,
      of.kinds);
}
void use(const Serving& of) {
  keep<string, optional<double>, optional<double>, optional<double>, optional<double>,
       optional<double>, optional<double>, optional<double>, optional<double>, vector<string>>(
      of.engine, of.time_to_first_token_ms, of.time_per_token_ms, of.tokens_per_s,
      of.joules_per_million_tokens, of.cost_per_million_tokens, of.weight_bytes, of.kv_cache_bytes,
      of.decode_bound_ms, of.advice);
}
void use(const MemoryUse& of) {
  keep<double, double, double, double, double, double, double>(
      of.weights_mib, of.gradients_mib, of.optimizer_mib, of.activations_mib, of.kv_cache_mib,
      of.other_mib, of.fragmentation_mib);
}
void use(const LargeTensor& of) {
  keep<string, string, double, double>(of.op, of.source, of.each_mib, of.count);
}
void use(const MemoryReport& of) {
  keep<string, optional<MemoryUse>, vector<MemoryUse>, vector<LargeTensor>>(of.basis, of.at_peak,
                                                                            of.curve, of.largest);
}
void use(const MemoryRemedy& of) {
  keep<string, double, string, string>(of.id, of.peak_mib, of.cost, of.how);
}
void use(const OutOfMemory& of) {
  keep<string, string, double, double, double, MemoryUse, vector<LargeTensor>,
       vector<MemoryRemedy>>(of.phase, of.source, of.requested_mib, of.capacity_mib, of.needed_mib,
                             of.held, of.largest, of.remedies);
}
void use(const Finding& of) {
  keep<string, double, Range, optional<double>, string, string, string>(
      of.id, of.saving_fraction, of.saving_fraction_range, of.saving_ms, of.evidence, of.how,
      of.recipe);
}
void use(const MemoryLevel& of) {
  keep<string, optional<double>, optional<double>, optional<double>, optional<double>>(
      of.name, of.use_fraction, of.hit_fraction, of.gb_s, of.flop_per_byte);
}
void use(const Stall& of) { keep<string, double>(of.reason, of.fraction); }
void use(const KernelInside& of) {
  keep<string, bool, string, optional<double>, optional<double>, optional<double>, string,
       vector<MemoryLevel>, vector<Stall>>(of.limit, of.is_done, of.summary, of.compute_fraction,
                                           of.tflop_s, of.occupancy_fraction, of.occupancy_limit,
                                           of.levels, of.stalls);
}
void use(const KernelRow& of) {
  keep<string, string, uint64_t, vector<Finding>, optional<KernelInside>>(
      of.short_name, of.op_class, of.graph_calls, of.findings, of.inside);
}
void use(const Warning& of) { keep<string, uint64_t, string>(of.id, of.count, of.message); }
void use(const GpuLog& of) {
  keep<string, uint64_t, optional<double>, optional<double>, optional<double>, optional<double>,
       optional<double>, optional<double>, optional<double>, vector<string>>(
      of.gpu, of.samples, of.duration_s, of.power_w, of.peak_power_w, of.sm_mhz, of.temperature_c,
      of.busy_fraction, of.peak_memory_mib, of.throttled);
}
void use(const CollectiveRow& of) {
  keep<string, optional<uint32_t>, double, double, optional<double>, double, double,
       optional<double>, optional<double>>(of.op, of.ranks, of.calls, of.bytes, of.waiting_ms,
                                           of.transfer_ms, of.exposed_ms, of.bus_gb_s,
                                           of.link_fraction);
}
void use(const Straggler& of) {
  keep<int, string, string, double, double, Range>(of.rank, of.cause, of.evidence, of.late_ms,
                                                   of.step_ms, of.step_ms_range);
}
void use(const RankStep& of) {
  keep<int64_t, double, double>(of.number, of.profiled_ms, of.late_ms);
}
void use(const RankSummary& of) {
  keep<string, optional<int>, Totals, double, double, string, double, double, double,
       vector<RankStep>>(of.path, of.rank, of.totals, of.profiled_ms, of.exposed_communication_ms,
                         of.bound, of.clock_offset_ms, of.waiting_ms, of.late_ms, of.steps);
}
void use(const Report& of) {
  keep<string, string, string, string, Totals, StepSummary, Verdict, vector<RankedFix>,
       optional<Combination>, vector<RankedFix>, vector<DeclinedFix>, TimeSplit,
       vector<PathStretch>, TimeSplit, double, vector<IdleCause>, Utilisation, optional<double>,
       optional<MeasuredPower>, vector<OpRow>, vector<KernelRow>, vector<Row>, vector<Row>,
       vector<RankSummary>, vector<Warning>, std::shared_ptr<const Pictures>, vector<GpuLog>,
       vector<CollectiveRow>, vector<Straggler>, double, optional<Serving>, string, MemoryReport,
       optional<OutOfMemory>>(
      of.path, of.device_name, of.gpu, of.basis, of.totals, of.step, of.verdict, of.fixes,
      of.combination, of.not_worth_it, of.declined, of.real_time, of.critical_path,
      of.profiled_time, of.communication_total_ms, of.idle, of.utilisation, of.peak_memory_mib,
      of.power, of.ops, of.kernels, of.classes, of.annotations, of.ranks, of.warnings, of.pictures,
      of.logs, of.collectives, of.stragglers, of.pipeline_bubble_ms, of.serving, of.described_kind,
      of.memory, of.out_of_memory);
}
void use(const Options& of) {
  keep<string, optional<double>, int, double,
       std::function<void(const string& path, optional<double> fraction)>, bool, string, string,
       vector<string>>(of.gpu, of.step_ms, of.threads, of.max_memory_gib, of.on_progress,
                       of.draws_pictures, of.kind, of.model, of.prices);
}
void use(const Changes& of) {
  keep<vector<string>, double, string, bool, string, vector<string>, optional<double>,
       optional<double>, bool, bool, string, double, bool, optional<int>, string, int, int,
       optional<int>, bool, string, optional<int>, double>(
      of.apply, of.batch_scale, of.trace_out, of.check_replay, of.on, of.set, of.power_limit_w,
      of.clock_mhz, of.clock_schedule, of.interleave, of.sweep, of.max_slowdown, of.levers, of.gpus,
      of.cluster, of.tensor_parallel, of.pipeline_parallel, of.microbatches, of.sharded,
      of.slow_rank, of.cure_rank, of.context_scale);
}
void use(const StepPrediction& of) {
  keep<double, Range, Verdict, TimeSplit, vector<PathStretch>, string, optional<MeasuredPower>,
       optional<double>, double, double, optional<double>, optional<bool>, optional<double>>(
      of.step_ms, of.step_ms_range, of.verdict, of.time, of.critical_path, of.gpu, of.power,
      of.cost_per_million_steps, of.gpus, of.batches, of.peak_mib, of.fits, of.tokens_per_s);
}
void use(const ReplayCheck& of) {
  keep<double, double, double>(of.recorded_span_ms, of.replayed_span_ms, of.unexplained_ms);
}
void use(const CacheUse& of) {
  keep<double, double, double>(of.hit_fraction, of.hbm_bytes, of.stall_ms);
}
void use(const Variant& of) {
  keep<string, StepPrediction, string, string, bool, optional<double>>(
      of.name, of.step, of.obstacle, of.basis, of.is_chosen, of.efficiency);
}
void use(const RankPrediction& of) {
  keep<optional<int>, double, double, optional<double>, optional<double>>(
      of.rank, of.before_ms, of.after_ms, of.recorded_span_ms, of.replayed_span_ms);
}
void use(const Reliability& of) {
  keep<double, double, double, optional<double>>(of.hours_between_failures,
                                                 of.checkpoint_interval_s, of.restarting_fraction,
                                                 of.carrying_on_fraction);
}
void use(const WhatIf& of) {
  keep<string, double, StepPrediction, StepPrediction, vector<FixAdvice>, vector<DeclinedFix>,
       string, vector<string>, optional<ReplayCheck>, vector<Warning>,
       std::shared_ptr<const Pictures>, vector<string>, vector<Variant>, optional<CacheUse>,
       optional<CacheUse>, vector<RankPrediction>, optional<Reliability>, optional<double>>(
      of.path, of.batch_scale, of.before, of.after, of.applied, of.declined, of.basis,
      of.assumptions, of.replay_check, of.warnings, of.pictures, of.hardware, of.variants,
      of.cache_before, of.cache_after, of.ranks, of.reliability, of.largest_batch_scale);
}
void use(const DiffSide& of) {
  keep<string, string, double, Range, bool, double, optional<double>, optional<double>, Verdict,
       TimeSplit>(of.path, of.gpu, of.step_ms, of.step_ms_range, of.is_measured, of.kernels,
                  of.energy_j, of.peak_memory_mib, of.verdict, of.time);
}
void use(const DiffCause& of) {
  keep<string, string, string, double, double, vector<string>, vector<string>>(
      of.kind, of.name, of.op_class, of.before_ms, of.after_ms, of.before, of.after);
}
void use(const Diff& of) {
  keep<DiffSide, DiffSide, double, double, bool, vector<DiffCause>, vector<DiffCause>,
       vector<Warning>, std::shared_ptr<const Pictures>>(
      of.before, of.after, of.change_fraction, of.noise_fraction, of.is_significant, of.causes,
      of.classes, of.warnings, of.pictures);
}
void use(const Gpu& of) {
  keep<string, string, string, double, double, double, double, double, double, double, double,
       double, double, double, double, double, double, double, double, string, double, double,
       string, string, double, double, double, double, string, double, double, double, double,
       double, double, double, double, double, double, double, double, double, string>(
      of.name, of.driver_name, of.architecture, of.sms, of.boost_mhz, of.memory_gb, of.memory_gb_s,
      of.l2_mib, of.l3_mib, of.tdp_w, of.fp64_tflops, of.fp32_tflops, of.fp64_tensor_tflops,
      of.fp32_tensor_tflops, of.tf32_tflops, of.fp16_tflops, of.fp8_tflops, of.int8_tops,
      of.fp4_tflops, of.link, of.link_gb_s, of.int4_tops, of.sparsity, of.l2_policy,
      of.prefetch_mib, of.compression_ratio, of.coherent_gb_s, of.gating_fraction, of.cooling,
      of.link_pj_bit, of.analog_tops, of.analog_mib, of.analog_pj_op, of.event_tops,
      of.event_density, of.event_pj_op, of.idle_w, of.busy_w, of.tensor_w, of.vector_w, of.memory_w,
      of.cooled_w, of.base);
}

void use_functions() {
  const Report one = report({"trace"}, Options());
  const WhatIf two = whatif({"trace"}, Changes(), Options());
  const Diff three = diff("before", "after", Options());
  keep<Report, WhatIf, Diff>(report({"trace"}), whatif({"trace"}), diff("before", "after"));
  keep<string, string, string>(to_json(one), to_json(two), to_json(three));
  keep<string, string, string>(to_html(one), to_html(two), to_html(three));
  keep<double, double, double>(TimeSplit().busy_ms(), TimeSplit().total_ms(),
                               MemoryUse().total_mib());
  keep<vector<Gpu>>(gpus());
}

static_assert(std::is_base_of_v<std::runtime_error, Error>);
static_assert(std::is_base_of_v<FixAdvice, RankedFix>);
static_assert(std::is_base_of_v<Row, OpRow> && std::is_base_of_v<Row, KernelRow>);

}  // namespace ridgeline
