#pragma once

#include <string>

#include "ridgeline/gpu.h"

namespace ridgeline {

inline constexpr int kClusterFormatVersion = 1;

/// How GPUs are joined, and how often they fail. docs/formats.md describes the file.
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

/// The nodes that a GPU is usually sold in, and their network.
Cluster usual_cluster(const Gpu& gpu);

/// What the file leaves out, or everything if the path is empty, stays as in `cluster`. Throws
/// `Error`.
Cluster read_cluster(const std::string& path, Cluster cluster);

/// The GPU, with the cluster's link in place of its own.
Gpu as_linked(Gpu gpu, const Cluster& cluster);

}  // namespace ridgeline
