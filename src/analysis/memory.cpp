#include "analysis/memory.h"

#include <cmath>

#include "base/numbers.h"
#include "hardware/rates.h"
#include "workload/recovery.h"

namespace ridgeline {

MemoryModel::MemoryModel(const Workload& workload, const Program& program)
    : workload_(workload),
      estimate_(has_enough_shapes(program) ? estimate(program) : std::nullopt) {
  footprint_ = recorded_footprint(workload, estimate_ ? estimate_->peak : MemoryUse());
  const std::optional<double> peak_bytes = workload.timeline.peak_allocated_bytes;
  // A server takes all the room there is for its cache, so its peak says nothing of its needs.
  if (estimate_ && peak_bytes && !workload.served.is_server()) {
    const std::optional<Recording>& recording = workload.timeline.recording;
    if (recording && recording->resident_bytes)
      calibrate(*recording, *peak_bytes / kBytesPerMib, program.batch.has_value());
    else
      calibrate(*peak_bytes / kBytesPerMib);
  }
  if (footprint_ || !estimate_) return;
  footprint_ = estimate_;
  footprint_->peak = *predict(program);
}

void MemoryModel::calibrate(double peak_mib) {
  MemoryUse guess = estimate_->peak;
  // Shapes cannot tell a tied table from a second one. The peak can.
  has_own_tables_ = peak_mib - guess.total_mib() >= estimate_->tied_mib;
  if (has_own_tables_) guess.weights_mib += estimate_->tied_mib;
  const double missing_mib = peak_mib - guess.total_mib();
  // With only the peak to go by, activations are blamed for what is missing if they are much of it.
  const double part = share(guess.activations_mib, guess.total_mib());
  const double activations_mib =
      footprint_ ? footprint_->peak.activations_mib
                 : guess.activations_mib + missing_mib * part * std::min(1.0, 2 * part);
  if (guess.activations_mib > 0)
    activation_scale_ = std::clamp(activations_mib / guess.activations_mib, 0.5, 2.0);
  unexplained_mib_ = missing_mib - (activation_scale_ - 1) * guess.activations_mib;
}

void MemoryModel::calibrate(const Recording& recording, double peak_mib, bool has_cache) {
  const MemoryUse& guess = estimate_->peak;
  unexplained_mib_ = *recording.resident_bytes / kBytesPerMib - estimate_->resident_mib;
  has_own_tables_ = unexplained_mib_ >= estimate_->tied_mib / 2;
  const double tables_mib = has_own_tables_ ? estimate_->tied_mib : 0;
  unexplained_mib_ -= tables_mib;
  if (recording.loading_peak_bytes >= peak_mib * kBytesPerMib) {
    loading_peak_per_weight_ = share(peak_mib, guess.weights_mib + tables_mib);
    return;
  }
  const double missing_mib = peak_mib - guess.total_mib() - tables_mib - unexplained_mib_;
  // The cache of a long answer follows the batch too, and may dwarf its prompt's activations.
  activation_scale_ = std::clamp(1 + share(missing_mib, guess.activations_mib),
                                 has_cache ? 0.0 : 0.5, has_cache ? HUGE_VAL : 2.0);
  unexplained_mib_ += missing_mib - (activation_scale_ - 1) * guess.activations_mib;
}

std::optional<Footprint> MemoryModel::estimate(const Program& program) const {
  if (!workload_.served.is_server()) return estimate_footprint(program, workload_.timeline);
  if (!workload_.has_model_shapes || !program.batch) return std::nullopt;
  TransformerStep step = step_for(*program.batch, workload_);
  step.tensor_ways *= program.tensor_ways;
  MemoryUse use = use_of(memory_of(*workload_.model, step));
  use.weights_mib *= program.weight_scale;
  use.kv_cache_mib *= program.kv_scale;
  return Footprint{use};
}

std::string MemoryModel::basis() const {
  const bool is_measured = workload_.timeline.peak_allocated_bytes.has_value();
  return footprint_ && footprint_->is_recorded ? "allocator"
         : is_measured                         ? "peak"
         : footprint_                          ? "estimate"
                                               : "";
}

std::optional<MemoryUse> MemoryModel::predict(const Program& changed) const {
  const std::optional<Footprint> after = estimate_ ? estimate(changed) : std::nullopt;
  if (!after) return std::nullopt;
  MemoryUse use = after->peak;
  if (has_own_tables_) use.weights_mib += after->tied_mib;
  use.activations_mib *= activation_scale_;
  use.other_mib += unexplained_mib_;
  // An estimate that was too high is taken down evenly.
  if (const double excess_mib = -use.other_mib; excess_mib > 0) {
    use.other_mib = 0;
    const double scale = std::max(0.1, 1 - excess_mib / use.total_mib());
    for (const auto part : kMemoryUses) use.*part *= scale;
  }
  use.other_mib += std::max(0.0, loading_peak_per_weight_ * use.weights_mib - use.total_mib());
  return use;
}

MemoryUse use_of(const TransformerMemory& memory) {
  return {memory.weights / kBytesPerMib, memory.gradients / kBytesPerMib,
          memory.optimizer / kBytesPerMib, memory.activations / kBytesPerMib,
          memory.kv_cache / kBytesPerMib};
}

MemoryUse on_one_gpu(MemoryUse use, const Layout& layout) {
  const double stages = layout.sizes[Layout::kPipeline];
  const double shards = layout.is_sharded ? layout.sizes[Layout::kData] : 1;
  for (double* state_mib : {&use.weights_mib, &use.gradients_mib, &use.optimizer_mib})
    *state_mib /= shards * stages;
  use.kv_cache_mib /= stages;
  use.activations_mib *= std::min(stages, layout.microbatches) / stages;
  return use;
}

bool fits(const MemoryUse& use, const Gpu& gpu) {
  constexpr double kContextMib = 700;
  constexpr double kUsableShare = 0.95;
  return use.total_mib() + kContextMib <= kUsableShare * memory_bytes(gpu) / kBytesPerMib;
}

}  // namespace ridgeline
