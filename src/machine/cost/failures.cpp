#include "machine/cost/failures.h"

#include <cmath>

namespace ridgeline {

Reliability reliability_of(const Cluster& cluster, double gpus, double replica_gpus) {
  constexpr double kSecondsPerHour = 3600;
  const double between_s = cluster.gpu_mtbf_hours * kSecondsPerHour / gpus;
  // With exponential failures, work of length t and its checkpoint take M e^(R/M) (e^((t + C)/M) -
  // 1) on average. That is least for each second of work where (1 - t/M) e^((t + C)/M) = 1.
  double low = 0;
  double high = 1;
  while (high - low > 1e-9) {
    const double middle = (low + high) / 2;
    (std::log1p(-middle) + middle + cluster.checkpoint_s / between_s > 0 ? low : high) = middle;
  }
  const double interval_s = high * between_s;
  const double elapsed_s = between_s * std::exp(cluster.restart_s / between_s) *
                           std::expm1((interval_s + cluster.checkpoint_s) / between_s);
  Reliability result{between_s / kSecondsPerHour, interval_s, interval_s / elapsed_s};
  if (replica_gpus >= gpus) return result;
  // Another replica holds the state, so no work is lost. The group pauses as one leaves, and as it
  // returns.
  const double replica_hours = cluster.gpu_mtbf_hours / replica_gpus;
  result.carrying_on_fraction = replica_hours / (replica_hours + cluster.repair_hours) * between_s /
                                (between_s + 2 * cluster.regroup_s);
  return result;
}

}  // namespace ridgeline
