#pragma once

#include <span>

#include "predict/fixes/fix.h"
#include "report/analyse.h"
#include "ridgeline/changes.h"
#include "ridgeline/results/whatif.h"

namespace ridgeline {

/// Rewrites a timeline's real step, and replays it.
WhatIf predict(const Timeline& timeline, std::span<const FixChoice> fixes, const Changes& changes,
               const AnalysisOptions& options);

}  // namespace ridgeline
