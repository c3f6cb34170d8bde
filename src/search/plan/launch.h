#pragma once

#include <string>

#include "search/plan/replica.h"
#include "search/plan/training_step.h"

namespace ridgeline {

// The flags that give an engine a layout. What is not a flag follows as a comment.

/// Of one replica.
std::string launch_line(const ServingRequest& request, const Precision& precision,
                        const Layout& layout, const Replica& replica);
std::string launch_line(const TrainingRequest& request, const TrainingLayout& layout,
                        const Cluster& cluster);

}  // namespace ridgeline
