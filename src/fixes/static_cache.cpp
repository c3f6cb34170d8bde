#include <fmt/core.h>

#include "base/units.h"
#include "fixes/fix.h"
#include "fixes/step_graphs.h"
#include "job/editing.h"
#include "job/replanning.h"

namespace ridgeline::fixes::static_cache {
namespace {

/// Each layer finds its place in the cache, and turns the mask into a bias for attention.
void add_bookkeeping(Program& program) {
  const Operand place{1, Dtype::kInt64};
  const Work small{OpClass::kElementwise, Dtype::kFp32, 0, {place}, {place}};
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    const size_t kernels = !op.is(OpClass::kAttention) ? 0 : op.is_compiled ? 2 : 6;
    for (size_t i = 0; i < kernels; ++i) ops.push_back(new_op(program, op, "cache", small, 0));
    ops.push_back(std::move(op));
  }
  program.ops = std::move(ops);
}

Outcome rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.generates() || program.batch->kind != "decode")
    return nothing_to_do("the step is not a token of `generate`");
  const Tally eager =
      tally(program, [](const Op& op) { return op.launches() && !op.is_in_graph(); });
  if (eager.gpu_share < 0.5) return nothing_to_do("the job uses graphs already");
  drop_plans(program, "attention");
  add_bookkeeping(program);
  // Whether the answer has ended is read a token late, so the host never waits for the newest.
  for (Op& op : program.ops) {
    std::erase_if(op.actions,
                  [](const Action& action) { return action.kind == Action::Kind::kSync; });
  }
  capture(program);
  return applied(
      fmt::format("the host launches {} for each token, as the growing cache rules out a graph",
                  format_count(eager.ops, "op")),
      "model.generate(..., cache_implementation=\"static\")  # this also compiles it",
      "A cache of fixed length costs no more to read.");
}

}  // namespace

const Fix kFix{
    .id = "static-cache",
    .rewrite = rewrite,
    .applier = Applier{.risk = 125, .crash_clues = "captur|static_cache|generation.py"},
    .predicts =
        "gives `generate` a cache of fixed length, and replays the model's call from a graph. "
        "Choosing each token stays on the host",
};

}  // namespace ridgeline::fixes::static_cache
