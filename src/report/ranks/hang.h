#pragma once

#include <optional>
#include <span>

#include "decode/timeline/rank_notes.h"
#include "report/ranks/blame.h"
#include "ridgeline/results/ranks.h"

namespace ridgeline {

/// As `assign_blame`, and also for a job that stands still with no collective pending. After a
/// collective has failed, only the ranks that were first to go are blamed.
HangBlame blame_for_standstill(std::span<const RankState> states);

/// Nothing if nobody is to blame.
std::optional<Hang> describe_hang(std::span<const RankState> states, const HangBlame& blame);

}  // namespace ridgeline
