#pragma once

#include <memory>

#include "decode/timeline/timeline.h"
#include "job/job.h"
#include "machine/simulator/time_splitter.h"
#include "report/results/view_types.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Joins neighbours into runs, each named after its longest event, until there are few enough.
void coarsen(std::vector<ViewSlice>& slices, size_t most);
/// Keeps the names few and short, however many the trace has.
StringId intern_for_view(std::string_view name, StringTable& names);
std::string_view view_kind(Resource resource);

/// With no step drawn yet.
std::shared_ptr<TimelineViews> blank_views(const Job& job, const Timeline& timeline);
/// Adds the job's step, as the one with these fixes.
void draw_step(const Job& job, const Timeline& timeline, std::vector<std::string> fixes,
               TimelineViews& views);
/// The step as it is, after each of a report's fixes, and after the best combinations.
void draw_fixes(const Job& job, const Timeline& timeline, const Report& report,
                TimelineViews& views);

}  // namespace ridgeline
