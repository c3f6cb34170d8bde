#pragma once

#include <span>

#include "analysis/analyse.h"
#include "changes/fix.h"
#include "ridgeline/whatif.h"

namespace ridgeline {

/// Rewrites a timeline's real step, and replays it.
WhatIf predict(const Timeline& timeline, std::span<const FixChoice> fixes, const Changes& changes,
               const Question& question);

}  // namespace ridgeline
