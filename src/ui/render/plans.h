#pragma once

#include <string>

#include "ridgeline/plan.h"
#include "ui/render/screen.h"

namespace ridgeline {

std::string render_plan(const ServingPlan& plan, ScreenStyle style);
std::string render_plan(const TrainingPlan& plan, ScreenStyle style);

}  // namespace ridgeline
