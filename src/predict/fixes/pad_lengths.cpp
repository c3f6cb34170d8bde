#include "base/lists.h"
#include "base/text.h"
#include "machine/cost/constants.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::pad_lengths {
namespace {

bool is_of_transformers(const Op& op) { return contains(op.origin->file, "transformers/models/"); }

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.shapes_vary || program.generates() || !any_in(program.ops, is_of_transformers))
    return nothing_to_do("no model of Transformers is given batches of many lengths");
  program.shapes_vary = false;
  for (Op& op : program.ops) {
    if (op.pass == Pass::kOptimizer) continue;
    for (Action& action : op.actions) {
      if (action.kind == Action::Kind::kLaunch) action.gpu_ns *= kPaddedWork;
    }
  }
  return applied("the batches' lengths change from step to step, so no graph is reused",
                 "DataCollatorWithPadding(tokenizer, pad_to_multiple_of=128)",
                 "The model is given an attention mask, and its kernels take half as long again.");
}

}  // namespace

const Fix kFix{
    .id = "pad-lengths",
    .rewrite = rewrite,
    .predicts = "makes a text model's shapes recur, so that `cuda-graphs` applies",
    .charges = "the kernels' work on the padding",
};

}  // namespace ridgeline::fixes::pad_lengths
