#pragma once

#include <vector>

#include "job/program/program.h"

namespace ridgeline {

/// Ops that a compiler would run as one loop, and what that loop must still read and write.
struct FusionGroup {
  std::vector<size_t> ops;  // in order; the loop runs in place of the last
  Work work;
  int kernels = 1;
};

/// Fuses producers into their consumers, as Inductor does. An op joins the groups that made its
/// inputs, unless an op outside them has needed a result already. Matrix ops never fuse.
///
///     mm | mul pow mul add mul tanh add mul | mm      a GELU: 11 reads and 8 writes become 1 and 1
///
/// A group reads each input once, and writes only what is read outside it. What only the backward
/// pass's groups would read is computed again there, from the group's input.
std::vector<FusionGroup> find_fusion_groups(const Program& program,
                                            const std::vector<bool>& may_fuse);

}  // namespace ridgeline
