#include <fmt/core.h>

#include "base/units.h"
#include "fixes/fix.h"
#include "fixes/step_graphs.h"
#include "job/editing.h"
#include "job/replanning.h"

namespace ridgeline::fixes::static_cache {
namespace {

Outcome rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.generates() || program.batch->kind != "decode")
    return nothing_to_do("the step is not a token of `generate`");
  const Tally eager =
      tally(program, [](const Op& op) { return op.launches() && !op.is_in_graph(); });
  if (eager.gpu_share < 0.5) return nothing_to_do("the job uses graphs already");
  drop_plans(program, "attention");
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
