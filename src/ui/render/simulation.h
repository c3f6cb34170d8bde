#pragma once

#include <span>

#include "ridgeline/results/report.h"
#include "ui/render/screen.h"

namespace ridgeline {

/// The answer for a report that has a `simulation`: whether it fits, and its step.
void write_simulation(Screen& screen, const Report& report);

/// One row for each GPU that a job was simulated on.
std::string render_simulations(std::span<const Report> reports, ScreenStyle style);

}  // namespace ridgeline
