#pragma once

#include <memory>
#include <string>
#include <vector>

#include "replay/lower.h"
#include "ridgeline/report.h"
#include "workload/workload.h"

namespace ridgeline {

/// One event, or a run of events too short to tell apart.
struct PictureSlice {
  double start_ns = 0;
  double end_ns = 0;
  StringId name = 0;
  StringId kind = 0;  // a resource, a cause of idleness, "host" or "wait"
  bool is_critical = false;
  uint32_t events = 1;
  double busy_ns = 0;
};

struct PictureLane {
  std::string name;
  std::vector<PictureSlice> slices;
};

/// A real step, with or without some fixes.
struct Picture {
  std::vector<std::string> fixes;
  double step_ms = 0;
  Range step_ms_range;
  Verdict verdict;
  TimeSplit time;
  std::vector<PictureLane> lanes;
};

/// Their size is bounded, however long the step.
struct Pictures {
  Pictures(const Workload& workload, const Machine& machine);
  void draw(std::vector<std::string> fixes, const Program& program, const Machine& machine,
            const Workload& workload);

  std::vector<Picture> list;
  StringTable names;
  std::optional<Gpu> gpu;
  std::vector<PowerSample> samples;
};

/// The step as it is, after each of a report's fixes, and after the best combinations.
std::shared_ptr<const Pictures> picture_fixes(const Program& program, const Machine& machine,
                                              const Workload& workload, const Report& report);

}  // namespace ridgeline
