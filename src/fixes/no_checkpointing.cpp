#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "fixes/fix.h"
#include "job/editing.h"
#include "memory/fit.h"

namespace ridgeline::fixes::no_checkpointing {
namespace {

/// Inside a backward node, checkpointing runs forward ops, whose arithmetic has no gradient in it.
/// They come in one run, and are those of a stretch of the forward pass, in its order.
size_t recomputed_from(const std::vector<Op>& ops, size_t first,
                       const std::vector<const Op*>& forward) {
  constexpr size_t kLeastOps = 6;
  const auto is_same = [](const Op& a, const Op& b) {
    return a.name == b.name && a.work->flop == b.work->flop && a.work->bytes() == b.work->bytes();
  };
  size_t most = 0;
  size_t end = first;
  for (size_t start = 0; start < forward.size(); ++start) {
    size_t matched = 0;
    size_t at = first;
    for (; at < ops.size() && start + matched < forward.size(); ++at) {
      if (!ops[at].launches()) continue;
      if (ops[at].pass != Pass::kBackward || !is_same(ops[at], *forward[start + matched])) break;
      ++matched;
    }
    if (matched > most) std::tie(most, end) = std::pair(matched, at);
  }
  return most >= kLeastOps ? end : first;
}

Outcome rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.recomputes() || any_in(program.ops, [](const Op& op) { return op.is_recomputed; }))
    return nothing_to_do("the job recomputes no activations");
  std::vector<const Op*> forward;
  for (const Op& op : program.ops) {
    if (op.pass == Pass::kForward && op.launches()) forward.push_back(&op);
  }
  std::vector<bool> is_again(program.ops.size());
  for (size_t i = 0; i < program.ops.size();) {
    const size_t end = program.ops[i].pass == Pass::kBackward && program.ops[i].launches()
                           ? recomputed_from(program.ops, i, forward)
                           : i;
    if (end == i) ++i;
    for (; i < end; ++i) is_again[i] = true;
  }
  const auto runs_again = [&](const Op& op) {
    return op.launches() && is_again[static_cast<size_t>(&op - program.ops.data())];
  };
  const Tally again = tally(program, runs_again);
  if (again.ops == 0) return nothing_to_do("the ops that run again cannot be told from the rest");

  Program kept = program;
  kept.ops.clear();
  for (const Op& op : program.ops) {
    if (!runs_again(op)) kept.ops.push_back(op);
  }
  if (const std::optional<MemoryUse> use = job.memory->predict(kept);
      use && !fits(*use, *job.machine.gpu))
    return nothing_to_do("the activations would not fit in memory");
  program = std::move(kept);
  return applied(fmt::format("the backward pass runs {} of the forward pass again, to save memory",
                             format_count(again.ops, "op")),
                 "TrainingArguments(..., gradient_checkpointing=False)  # or "
                 "model.gradient_checkpointing_disable()",
                 "The longest batch fits in memory too.");
}

}  // namespace

const Fix kFix{
    .id = "no-checkpointing",
    .rewrite = rewrite,
    .needs = Needs::kShapesAndGpu,
    .applier = Applier{.risk = 45, .crash_clues = "out of memory"},
    .predicts =
        "takes out the forward ops that the backward pass runs again, if their results fit in "
        "memory",
};

}  // namespace ridgeline::fixes::no_checkpointing
