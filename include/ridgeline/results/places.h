#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/advice_kind.h"

namespace ridgeline {

// Where in the user's code a step's time goes.

/// What the ops from one place cost in a step.
struct GpuShare {
  double gpu_ms = 0;
  double gpu_fraction = 0;
  double flop = 0;
  double activations_mib = 0;  // live at the peak
};

struct PhaseRow : GpuShare {
  std::string name;
  double step_ms = 0;
};

struct ModuleRow : GpuShare {
  std::string path;
  std::string type;
  uint32_t instances = 0;
  uint32_t depth = 0;
  std::string source;
};

struct SourceRow : GpuShare {
  std::string file;
  uint32_t line = 0;
  std::string function;
};

struct HostLine {
  uint32_t line = 0;
  double step_ms = 0;
  double own_ms = 0;
};

struct HostFunction {
  std::string function;
  std::string file;
  uint32_t line = 0;
  double step_ms = 0;
  double own_ms = 0;
  std::vector<HostLine> lines;
};

struct SlowStep {
  int64_t number = 0;
  double step_ms = 0;
  std::string phase;
  std::string place;
};

/// A cause of a slow step.
struct Diagnosis {
  std::string id;
  std::string evidence;
  std::string place;
  double cost_ms = 0;
  std::string how;
  AdviceTag tag;
};

}  // namespace ridgeline
