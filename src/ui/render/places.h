#pragma once

#include "ridgeline/results/report.h"
#include "ui/render/screen.h"

namespace ridgeline {

/// How the steps of a whole run were spread, and the slowest of them.
void write_run(Screen& screen, const StepSummary& step);
/// One sentence on the module or the line that most kernel time comes from.
void write_hot_spot(Screen& screen, const Report& report);
void write_diagnoses(Screen& screen, const std::vector<Diagnosis>& diagnoses);
/// "input 12%, forward 30%"
std::string describe_phases(const Report& report);
void write_host(Screen& screen, const Report& report, size_t top);
void write_modules(Screen& screen, const Report& report, size_t top);
void write_sources(Screen& screen, const Report& report, size_t top);
void write_phases(Screen& screen, const Report& report);

}  // namespace ridgeline
