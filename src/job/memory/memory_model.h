#pragma once

#include <optional>
#include <span>

#include "job/memory/footprint.h"
#include "job/transformer/transformer.h"

namespace ridgeline {

/// What a recording measured of a job's memory.
struct MeasuredMemory {
  std::optional<double> peak_mib;
  std::optional<double> resident_mib;  // between two steps
  double loading_peak_mib = 0;         // before the first step
};

/// A server's kernels have no shapes, so its memory comes from its model's config.
struct ServedModel {
  Transformer model;
  double tensor_ways = 1;
};

/// A job's memory as it is, and after a rewrite. As with time, a measured peak is moved by the
/// change in the estimate, so that what the estimate misses cancels.
class MemoryModel {
 public:
  /// Knows nothing.
  MemoryModel() = default;
  /// From the program's shapes or, with `served`, from that.
  explicit MemoryModel(const Program& program, const std::optional<ServedModel>& served = {});
  /// Corrects the estimate. `recorded` comes from the allocator's events.
  void calibrate(const Program& program, const MeasuredMemory& measured,
                 std::optional<Footprint> recorded);

  /// "allocator" with its events, "peak" if only that was measured, "estimate", or empty if nothing
  /// is known.
  std::string basis() const;
  const std::optional<Footprint>& footprint() const { return footprint_; }
  /// Of the program as it was given.
  std::span<const std::pair<size_t, double>> activations_by_op() const {
    return estimate_ ? std::span(estimate_->activations_by_op)
                     : std::span<const std::pair<size_t, double>>();
  }
  std::optional<MemoryUse> predict(const Program& changed) const;

 private:
  std::optional<Footprint> estimate(const Program& program) const;
  void calibrate_to_peak(double peak_mib);
  /// What is held between steps does not follow the batch, but for the last step's results. The
  /// rest of the peak does.
  void calibrate_to_both(const MeasuredMemory& measured, bool has_cache);
  /// Divides what the estimate lacks between steps among tables, results and the unexplained.
  void explain_resident(double resident_mib);

  std::optional<ServedModel> served_;
  std::optional<Footprint> estimate_;
  std::optional<Footprint> footprint_;
  bool is_measured_ = false;
  bool has_own_tables_ = false;
  double activation_scale_ = 1;
  double results_scale_ = 0;
  double unexplained_mib_ = 0;
  double loading_peak_per_weight_ = 0;
};

}  // namespace ridgeline
