#pragma once

#include <string>

#include "render/screen.h"
#include "ridgeline/plan.h"

namespace ridgeline {

std::string render_plan(const ServingPlan& plan, ScreenStyle style);
std::string render_plan(const TrainingPlan& plan, ScreenStyle style);

}  // namespace ridgeline
