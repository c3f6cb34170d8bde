#pragma once

#include <functional>

#include "job/job.h"

// The reduction of gradients across ranks, which several rewrites move or resize.
namespace ridgeline {

/// What a step's reductions of gradients come to. A recorded one includes waiting for other ranks,
/// so the rate is that of the fastest large one.
struct Reductions {
  std::vector<Action*> launches;
  double bytes = 0;  // 0 if unknown
  double time_ns = 0;
  double ns_per_byte = 0;
  double late_ns = 0;  // in those issued after the backward pass

  double transfer_ns(double size_bytes) const;
  /// Whether they are many and small, as when each parameter has its own.
  bool are_unbucketed() const;
};
inline constexpr double kUsualBucketBytes = 25 << 20;
inline constexpr const char* kNoReductions = "no gradients are reduced across ranks";
Reductions find_reductions(Program& program);
/// Takes their launches out. `reductions` then points nowhere.
void remove_reductions(Program& program, Reductions& reductions);

/// The bytes of all gradients; 0 with no shapes.
double gradient_bytes(const Program& program);

Op collective_op(const Op& like, Exchange exchange, double bytes, double time_ns, uint16_t stream);

/// Reduces `bytes` on a side stream, a bucket whenever its gradients are ready, and has the
/// optimiser wait.
void reduce_in_buckets(Program& program, Exchange exchange, double bytes, double bucket_bytes,
                       const std::function<double(double bytes)>& time_ns);

/// Regroups recorded reductions. The recorded waiting for other ranks stays, in the first bucket.
void rebucket(Program& program, Reductions& reductions, double bucket_bytes);

}  // namespace ridgeline
