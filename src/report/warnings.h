#pragma once

#include <vector>

#include "frontends/trace/workload.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

enum class Harm : uint8_t { kLost, kRepaired };

/// What reading a file lost, or what it repaired or found odd.
std::vector<Warning> reading_warnings(const Timeline& timeline, Harm harm);

/// What a report could not know, and what to record so that it can.
std::vector<Warning> analysis_warnings(const Workload& workload, const Report& report);

}  // namespace ridgeline
