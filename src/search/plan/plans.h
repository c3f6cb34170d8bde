#pragma once

#include "ridgeline/results/plan.h"
#include "search/plan/request.h"

namespace ridgeline {

// Each searches what its request leaves open. They throw `Error` if no layout can exist.

ServingPlan plan_for(const ServingRequest& request);
TrainingPlan plan_for(const TrainingRequest& request);

// Each corrects the request's platforms by a recording of its model. They throw `Error`.

void calibrate(ServingRequest& request, const Job& recorded);
void calibrate(TrainingRequest& request, const Job& recorded);

}  // namespace ridgeline
