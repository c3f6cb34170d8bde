#pragma once

// The answers to `plan --table`. The plan has one case for each row of the questions.

#include "ridgeline/results/plan.h"
#include "ui/render/estimates.h"

namespace ridgeline {

template <typename Case>
std::string to_json(const Plan<Case>& plan, const EstimateTable& questions);

/// The questions' columns, the answer's, and `refused`. They do not depend on any row.
template <typename Case>
std::string to_csv(const Plan<Case>& plan, const EstimateTable& questions);

}  // namespace ridgeline
