#pragma once

#include <vector>

#include "job/editing.h"

namespace ridgeline {

/// Ops that a compiler would run as one loop, and what that loop must still read and write.
struct Chain {
  std::vector<size_t> ops;
  Work work;
  int kernels = 1;
};

/// A chain is a run of ops that stream over tensors of one size, with any much smaller ops between
/// them, such as a norm's statistics. A matrix op ends it.
///
///     mm | mul pow mul add mul tanh add mul | mm      a GELU: 11 reads and 8 writes become 2 and 1
///
/// A trace does not identify tensors, so each op is taken to read the one before it, and the chain
/// to need one more input at most: eager code reads the same input again and again.
std::vector<Chain> find_chains(const std::vector<Op>& ops, const std::vector<bool>& may_fuse,
                               const Shapes& weights);

}  // namespace ridgeline
