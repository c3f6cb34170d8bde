#pragma once

#include "job/job.h"
#include "job/outcome.h"

namespace ridgeline {

/// Comes before the fixes: gives each kernel the time that it would take on another GPU. Blocked if
/// that GPU lacks a type that the job uses.
Outcome move_to_gpu(Job& job, const Gpu& to);

}  // namespace ridgeline
