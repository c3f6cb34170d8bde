#pragma once

#include <map>
#include <span>
#include <vector>

#include "decode/timeline/rank_notes.h"

// Tells the ranks that cause a hang from those that only wait.
//
// A rank's GPU is held at its oldest pending call, however far its host has run ahead. It waits for
// the members of that call's group that are not held at the same call. Following those waits
// through nested groups ends at a rank that waits for nobody, or goes round in a circle:
//
//     0 -send-> 8 -all_to_all-> 9, which has nothing pending       9 is to blame
//     0 -all_reduce in A-> 1 -all_reduce in B-> 0                  whichever left the usual path
namespace ridgeline {

enum class RankFault : uint8_t {
  kAbsent,    // it never issued what others wait in; its condition says why
  kUnseen,    // likewise, and nothing is known of it
  kMismatch,  // it issued another collective in that one's place
  kDeadlock,  // it waits in another group, for ranks that wait for it
  kStuck,     // every member issued the call, and on this rank it does not finish
};

struct HangBlame {
  struct Culprit {
    RankFault fault = RankFault::kAbsent;
    IssuedCall awaited;  // in which others wait for it
  };
  std::map<int, Culprit> culprits;
  std::map<int, IssuedCall> held_at;  // every rank that waits, even if it is a culprit
};

/// There must be one state at most for each rank.
HangBlame assign_blame(std::span<const RankState> states);

}  // namespace ridgeline
