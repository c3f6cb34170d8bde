#pragma once

#include <vector>

#include "ridgeline/report.h"
#include "workload/workload.h"

namespace ridgeline {

enum class Harm : uint8_t { kLost, kRepaired };

/// What reading a file lost, or what it repaired or found odd.
std::vector<Warning> reading_warnings(const Timeline& timeline, Harm harm);

/// What a report could not know, and what to record so that it can.
std::vector<Warning> analysis_warnings(const Workload& workload, const Report& report);

/// Whether so many launches lack their kernels that idle time means nothing.
bool misses_kernels(const Workload& workload);

}  // namespace ridgeline
