#include "base/lists.h"
#include "job/serving.h"
#include "predict/scaling/sizes.h"

namespace ridgeline {
namespace {

void scale_cache(Op& op, const Program& program, double scale) {
  if (!op.is(OpClass::kAttention) && !follows_the_cache(op, program)) return;
  Work& work = op.edit_work();
  const double context =
      program.serving.batch->cached_tokens / std::max(1.0, program.serving.batch->requests);
  const bool attends = work.op_class == OpClass::kAttention;
  work.flop *= scale;
  (attends || work.matmul.n == context ? work.matmul.n : work.matmul.k) *= scale;
  for (std::vector<Operand>* operands : {&work.reads, &work.writes}) {
    for (Operand& operand : *operands) {
      const bool is_query =
          attends ? &operand == work.reads.data() || operands == &work.writes
                  : operand.elements < work.elements() / 256 && work.op_class == OpClass::kGemm;
      if (!is_query) operand.elements *= scale;
    }
  }
}

}  // namespace

RewriteResult scale_context(Job& job, double scale) {
  Program& program = job.program;
  const Machine& machine = job.machine;
  if (!program.serving.batch) return nothing_to_do("no prefill or decode steps were found");
  const bool is_prompt = !decodes(program);
  for (Op& op : program.ops) {
    const bool is_scores = op.is(OpClass::kAttention) || op.is(OpClass::kSoftmax) ||
                           (op.is(OpClass::kGemm) && !op.work->reads[1].is_weight);
    if (machine.gpu && (is_scores || !is_prompt)) scale_cache(op, program, scale);
    for (Action& action : op.actions) {
      if (action.traits.op_class == OpClass::kAttention && !(op.is_modelled() && machine.gpu))
        scale_server_kernel(action, scale);
    }
  }
  // A prompt has more queries too, which for all but attention is the same as a larger batch.
  const ServedBatch batch = *program.serving.batch;
  if (is_prompt) scale_batch(job, scale);
  program.serving.batch = {batch.kind, batch.requests, batch.decoding,
                           batch.tokens * (is_prompt ? scale : 1), batch.cached_tokens * scale};
  const RewriteResult outcome = applied("", "", "A longer context runs the same kernels.");
  return program.generates() && !is_prompt ? validated(outcome) : outcome;
}

}  // namespace ridgeline
