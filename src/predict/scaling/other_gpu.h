#pragma once

#include "job/job.h"
#include "job/rewrite_result.h"

namespace ridgeline {

/// Comes before the fixes: gives each kernel the time that it would take on another GPU. Blocked if
/// that GPU lacks a type that the job uses.
RewriteResult move_to_gpu(Job& job, const Gpu& to);

}  // namespace ridgeline
