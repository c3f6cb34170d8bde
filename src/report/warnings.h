#pragma once

#include <vector>

#include "frontends/trace/workload.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

enum class Severity : uint8_t { kLost, kRepaired };

/// What reading a file lost, or what it repaired or found odd.
std::vector<Note> reading_warnings(const Timeline& timeline, Severity severity);

/// What a report could not know, and what to record so that it can.
std::vector<Note> analysis_warnings(const Workload& workload, const Report& report);

}  // namespace ridgeline
