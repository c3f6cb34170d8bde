#pragma once

#include <memory>

#include "decode/timeline/timeline.h"
#include "job/job.h"
#include "report/results/pictures.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// With no step drawn yet.
std::shared_ptr<Pictures> blank_pictures(const Job& job, const Timeline& timeline);
/// Adds the job's step, as the one with these fixes.
void draw_step(const Job& job, const Timeline& timeline, std::vector<std::string> fixes,
               Pictures& pictures);
/// The step as it is, after each of a report's fixes, and after the best combinations.
void draw_fixes(const Job& job, const Timeline& timeline, const Report& report, Pictures& pictures);

}  // namespace ridgeline
