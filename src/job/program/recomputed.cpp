#include "job/program/recomputed.h"

#include <algorithm>
#include <span>

namespace ridgeline {
namespace {

using Ops = std::span<const Op* const>;

std::vector<const Op*> launching_in(const Program& program, Pass pass) {
  std::vector<const Op*> ops;
  for (const Op& op : program.ops) {
    if (op.pass == pass && op.launches()) ops.push_back(&op);
  }
  return ops;
}

bool is_alike(const Op* a, const Op* b) {
  return a->name == b->name && a->work->flop == b->work->flop &&
         a->work->bytes() == b->work->bytes();
}

/// The longest stretch of the forward pass that `later` begins with.
Ops longest_repeated(Ops forward, Ops later) {
  Ops longest;
  for (auto start = forward.begin(); start != forward.end(); ++start) {
    const Ops same(start,
                   std::mismatch(start, forward.end(), later.begin(), later.end(), is_alike).first);
    if (same.size() > longest.size()) longest = same;
  }
  return longest;
}

}  // namespace

std::vector<const Op*> recomputed_originals(const Program& program) {
  constexpr size_t kMinOps = 6;  // fewer may be alike by chance
  const std::vector<const Op*> forward = launching_in(program, Pass::kForward);
  const std::vector<const Op*> backward = launching_in(program, Pass::kBackward);
  std::vector<const Op*> originals(program.ops.size());
  for (size_t at = 0; at < backward.size();) {
    const Ops repeated = longest_repeated(forward, Ops(backward).subspan(at));
    if (repeated.size() < kMinOps) {
      ++at;
      continue;
    }
    for (const Op* original : repeated)
      originals[static_cast<size_t>(backward[at++] - program.ops.data())] = original;
  }
  return originals;
}

}  // namespace ridgeline
