#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/string_table.h"
#include "decode/timeline/run_profile.h"
#include "machine/hardware/device.h"
#include "ridgeline/gpu.h"
#include "ridgeline/results/common.h"

namespace ridgeline {

/// One event, or a run of events too short to tell apart.
struct ViewSlice {
  double start_ns = 0;
  double end_ns = 0;
  StringId name = 0;
  StringId kind = 0;  // a resource, a cause of idleness, "host", "wait", "frame" or "peers"
  bool is_critical = false;
  uint32_t op = 0;  // shared by a launch and its kernels; 0 for none
  uint32_t events = 1;
  double busy_ns = 0;
  uint32_t action = 0;  // in a slice of the host, the op's first that it covers
};

struct ViewLane {
  std::string name;
  std::vector<ViewSlice> slices;
  std::string group;  // the rank, where there are several
};

/// A real step, with or without some fixes.
struct TimelineView {
  std::vector<std::string> fixes;
  double step_ms = 0;
  Range step_ms_range;
  Verdict verdict;
  TimeSplit time;
  std::vector<ViewLane> lanes;
};

/// Their size is bounded, however long the step.
struct TimelineViews {
  std::vector<TimelineView> list;
  StringTable names;
  std::optional<Gpu> gpu;
  std::vector<PowerSample> samples;
  StepSeries series;
};

}  // namespace ridgeline
