#include "job/program/recomputed.h"

#include <algorithm>
#include <span>
#include <unordered_set>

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

/// The longest stretch of the forward pass that `later` begins with. Layers are alike, and run
/// again from the last to the first, so of equal stretches it is the last that is not `taken`.
Ops longest_repeated(Ops forward, Ops later, const std::unordered_set<const Op*>& taken) {
  Ops longest;
  for (auto start = forward.begin(); start != forward.end() && *start < later[0]; ++start) {
    const Ops same(start,
                   std::mismatch(start, forward.end(), later.begin(), later.end(), is_alike).first);
    if (same.empty() || same.size() < longest.size()) continue;
    if (same.size() > longest.size() || !taken.contains(*start)) longest = same;
  }
  return longest;
}

}  // namespace

std::vector<const Op*> recomputed_originals(const Program& program) {
  constexpr size_t kMinOps = 6;  // fewer may be alike by chance
  const std::vector<const Op*> forward = launching_in(program, Pass::kForward);
  const std::vector<const Op*> backward = launching_in(program, Pass::kBackward);
  std::vector<const Op*> originals(program.ops.size());
  std::unordered_set<const Op*> taken;  // the first op of each stretch
  for (size_t at = 0; at < backward.size();) {
    const Ops repeated = longest_repeated(forward, Ops(backward).subspan(at), taken);
    if (repeated.size() < kMinOps) {
      ++at;
      continue;
    }
    taken.insert(repeated[0]);
    for (const Op* original : repeated)
      originals[static_cast<size_t>(backward[at++] - program.ops.data())] = original;
  }
  return originals;
}

}  // namespace ridgeline
