#pragma once

#include "search/tune/state.h"

namespace ridgeline {

/// What the search has shown so far.
Tuning answer(const SearchState& state, Tuning::End ended);

}  // namespace ridgeline
