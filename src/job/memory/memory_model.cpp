#include "job/memory/memory_model.h"

#include <cmath>

#include "base/numbers.h"

namespace ridgeline {

MemoryModel::MemoryModel(const Program& program, const std::optional<ServedModel>& served)
    : served_(served),
      estimate_(has_enough_shapes(program) ? estimate(program) : std::nullopt),
      footprint_(estimate_) {}

void MemoryModel::calibrate(const Program& program, const MeasuredMemory& measured,
                            std::optional<Footprint> recorded) {
  footprint_ = std::move(recorded);
  is_measured_ = measured.peak_mib.has_value();
  // A server takes all the room there is for its cache, so its peak says nothing of its needs.
  if (estimate_ && is_measured_ && program.serving.engine.empty()) {
    if (measured.resident_mib)
      calibrate_to_both(measured, program.serving.batch.has_value());
    else
      calibrate_to_peak(*measured.peak_mib);
  }
  if (footprint_ || !estimate_) return;
  footprint_ = estimate_;
  footprint_->peak = *predict(program);
}

void MemoryModel::calibrate_to_peak(double peak_mib) {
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

void MemoryModel::explain_resident(double resident_mib) {
  unexplained_mib_ = resident_mib - estimate_->resident_mib;
  const double results_mib = (footprint_ ? footprint_ : estimate_)->results_mib;
  const auto misfit_mib = [&](double rest_mib) {  // the results may be held, or not
    return std::min(std::abs(rest_mib), std::abs(rest_mib - results_mib));
  };
  has_own_tables_ =
      misfit_mib(unexplained_mib_ - estimate_->tied_mib) <= misfit_mib(unexplained_mib_);
  if (has_own_tables_) unexplained_mib_ -= estimate_->tied_mib;
  results_scale_ = share(std::clamp(unexplained_mib_, 0.0, results_mib), estimate_->results_mib);
  unexplained_mib_ -= results_scale_ * estimate_->results_mib;
}

void MemoryModel::calibrate_to_both(const MeasuredMemory& measured, bool has_cache) {
  explain_resident(*measured.resident_mib);
  const MemoryUse& guess = estimate_->peak;
  const double tables_mib = has_own_tables_ ? estimate_->tied_mib : 0;
  const double results_mib = results_scale_ * estimate_->results_mib;
  loading_peak_per_weight_ = share(measured.loading_peak_mib, guess.weights_mib + tables_mib);
  double peak_mib = *measured.peak_mib;
  if (measured.loading_peak_mib >= peak_mib) {
    // Only the allocator's events show a step's own peak, and a decode step's lacks the prompt.
    if (!footprint_ || has_cache) return;
    peak_mib = footprint_->peak.total_mib();
  }
  const double missing_mib =
      peak_mib - guess.total_mib() - tables_mib - results_mib - unexplained_mib_;
  // A step makes its results while the last one's are held. The cache of a long answer follows the
  // batch too, and may dwarf its prompt's activations.
  const double max_scale = has_cache ? HUGE_VAL : 2 + share(results_mib, guess.activations_mib);
  activation_scale_ =
      std::clamp(1 + share(missing_mib, guess.activations_mib), has_cache ? 0.0 : 0.5, max_scale);
  unexplained_mib_ += missing_mib - (activation_scale_ - 1) * guess.activations_mib;
}

std::optional<Footprint> MemoryModel::estimate(const Program& program) const {
  if (program.serving.engine.empty()) return estimate_footprint(program);
  if (!served_ || !program.serving.batch) return std::nullopt;
  const TransformerStep step =
      step_for(*program.serving.batch, served_->tensor_ways * program.tensor_ways);
  MemoryUse use = memory_of(served_->model, step);
  use.weights_mib *= program.weight_scale;
  use.kv_cache_mib *= program.serving.kv_scale;
  return Footprint{use};
}

std::string MemoryModel::basis() const {
  return footprint_ && footprint_->is_recorded ? "allocator"
         : is_measured_                        ? "peak"
         : footprint_                          ? "estimate"
                                               : "";
}

std::optional<MemoryUse> MemoryModel::predict(const Program& changed) const {
  const std::optional<Footprint> after = estimate_ ? estimate(changed) : std::nullopt;
  if (!after) return std::nullopt;
  MemoryUse use = after->peak;
  if (has_own_tables_) use.weights_mib += after->tied_mib;
  use.activations_mib =
      activation_scale_ * use.activations_mib + results_scale_ * after->results_mib;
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

}  // namespace ridgeline
