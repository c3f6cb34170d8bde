#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/memory/fit.h"
#include "job/program/recomputed.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::no_checkpointing {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.recomputes() || any_in(program.ops, [](const Op& op) { return op.is_recomputed; }))
    return nothing_to_do("the job recomputes no activations");
  const std::vector<const Op*> originals = recomputed_originals(program);
  const auto runs_again = [&](const Op& op) {
    return originals[static_cast<size_t>(&op - program.ops.data())] != nullptr;
  };
  const Tally again = tally(program, runs_again);
  if (again.ops == 0) return nothing_to_do("the recomputed ops cannot be identified");

  Program kept = program;
  kept.ops.clear();
  for (const Op& op : program.ops) {
    if (!runs_again(op)) kept.ops.push_back(op);
  }
  if (const std::optional<MemoryUse> use = job.memory->predict(kept);
      use && !fits(*use, *job.machine.gpu))
    return nothing_to_do("the activations would not fit in memory");
  program = std::move(kept);
  return applied(fmt::format("the backward pass recomputes {} of the forward pass to save memory",
                             format_count(again.ops, "op")),
                 HowTo(AdviceKind::kNoCheckpointing,
                       "TrainingArguments(..., gradient_checkpointing=False)  # or "
                       "model.gradient_checkpointing_disable()"),
                 "The longest batch fits in memory too.");
}

std::string_view applier_declines(const Job& job) {
  const auto has_switch = [](const Op& op) { return contains(op.origin->file, "transformers/"); };
  return any_in(job.program.ops, has_switch) ? "" : "it switches only Transformers' checkpointing";
}

}  // namespace

const Fix kFix{
    .id = "no-checkpointing",
    .rewrite = rewrite,
    .applier_declines = applier_declines,
    .needs = Needs::kShapesAndGpu,
    .predicts =
        "takes out the forward ops that the backward pass runs again, if their results fit in "
        "memory",
};

}  // namespace ridgeline::fixes::no_checkpointing
