#pragma once

#include <string>

namespace ridgeline {

inline constexpr int kClusterFormatVersion = 1;

/// How GPUs are joined, and how often they fail. docs/scaling.md describes the file.
struct Cluster {
  double gpus_per_node = 8;
  std::string link;  // within a node; empty or 0 is the GPU's own
  double link_gb_s = 0;
  std::string network = "infiniband";
  double network_gb_s = 25;  // for each GPU, one way
  double network_latency_us = 8;
  double gpu_mtbf_hours = 0;  // 0: failures are not modelled
  double checkpoint_s = 60;
  double restart_s = 600;
  double regroup_s = 60;
  double repair_hours = 24;
};

/// An empty path gives the defaults. Throws `Error`.
Cluster read_cluster(const std::string& path);

}  // namespace ridgeline
