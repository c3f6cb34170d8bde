#pragma once

#include <memory>
#include <span>

#include "job/job.h"
#include "results/pictures.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// With no step drawn yet.
std::shared_ptr<Pictures> blank_pictures(const Job& job, std::span<const PowerSample> samples);
/// Adds the job's step, as the one with these fixes.
void draw_step(const Job& job, std::vector<std::string> fixes, Pictures& pictures);
/// The step as it is, after each of a report's fixes, and after the best combinations.
void draw_fixes(const Job& job, const Report& report, Pictures& pictures);

}  // namespace ridgeline
