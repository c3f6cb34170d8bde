#pragma once

#include "ridgeline/results/plan.h"
#include "search/plan/replica.h"
#include "search/plan/training_step.h"

namespace ridgeline {

// Each sets a case's command, and any file of settings that it reads. Between them they hold all
// that the case's memory was planned on.

/// For one replica.
void write_launch(const ServingRequest& request, const Platform& platform,
                  const Precision& precision, const Layout& layout, const Replica& replica,
                  PlanCase& found);
void write_launch(const TrainingRequest& request, const Platform& platform,
                  const TrainingLayout& layout, double last_stage_layers, PlanCase& found);

}  // namespace ridgeline
