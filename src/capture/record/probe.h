#pragma once

#include <map>
#include <string>
#include <vector>

#include "ridgeline/gpu.h"

namespace ridgeline {

/// What the microbenchmarks report, by name, with the unit in the name.
struct ProbeReadings {
  std::string driver_name;
  std::string architecture;
  std::map<std::string, double> numbers;
};

/// Runs the microbenchmarks on a CUDA device. Throws `Error`.
ProbeReadings run_probe(int device);

struct ProbedGpu {
  Gpu gpu;                              // with measured rates in place of the datasheet's
  std::string kind;                     // its entry in the catalogue, if any
  std::vector<std::string> shortfalls;  // against that kind
};
ProbedGpu describe_probed(const ProbeReadings& readings);

/// A description for `--gpu`, with every reading under [measured].
std::string to_toml(const Gpu& gpu, const ProbeReadings& readings);

}  // namespace ridgeline
