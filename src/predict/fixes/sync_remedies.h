#pragma once

#include <span>

#include "job/how_to.h"
#include "job/program/program.h"

namespace ridgeline {

/// No setting of a loop, a loader or a framework reaches what a model's own code does.
bool is_in_model(const Op& op);

/// What removes each of these syncs, which depends on whose line it is. `in_own_loop` is for those
/// in the user's loop, or at no known place.
HowTo code_against_syncs(std::span<const Op* const> syncs, const HowTo& in_own_loop);
HowTo sentences_against_syncs(std::span<const Op* const> syncs, const HowTo& in_own_loop);

}  // namespace ridgeline
