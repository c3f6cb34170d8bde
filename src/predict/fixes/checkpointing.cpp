#include <fmt/core.h>

#include <cmath>
#include <map>

#include "base/lists.h"
#include "base/text.h"
#include "job/editing.h"
#include "job/program/autograd.h"
#include "machine/cost/constants.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::checkpointing {
namespace {

bool has_weights(const Op& op) {
  return op.pass == Pass::kForward && is_matrix_class(op.work->op_class) && op.is_modelled() &&
         op.work->reads.size() > 1 && op.work->reads[1].is_weight;
}

/// Where each block begins, and where the last ends. A transformer's blocks are its layers; any
/// other model is cut into about as many blocks as each has layers.
std::vector<size_t> block_edges(const Program& program) {
  std::vector<size_t> layers;
  double attentions = 0;
  std::map<uint64_t, int> uses;
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const Op& op = program.ops[i];
    if (has_weights(op)) layers.push_back(i);
    if (has_weights(op)) ++uses[op.work->reads[1].shape];
    if (op.pass == Pass::kForward &&
        (op.is(OpClass::kAttention) ||
         (op.is(OpClass::kSoftmax) && !contains(op.name, "log_softmax"))))
      ++attentions;
  }
  if (layers.size() < 3) return {};
  const auto is_head = [&](size_t i) { return uses[program.ops[i].work->reads[1].shape] == 1; };
  const size_t end = is_head(layers.back()) ? layers.back() : layers.back() + 1;
  std::erase_if(layers, [&](size_t i) { return i >= end; });
  const size_t blocks = std::clamp<size_t>(
      static_cast<size_t>(attentions > 0 ? attentions : std::round(std::sqrt(layers.size()))), 1,
      layers.size());
  std::vector<size_t> edges;
  for (size_t block = 0; block < blocks; ++block)
    edges.push_back(layers[block * layers.size() / blocks]);
  edges.push_back(end);
  return edges;
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.trains()) return nothing_to_do("nothing is kept for a backward pass");
  if (program.recomputes()) return nothing_to_do("the job recomputes its activations already");
  const std::vector<size_t> edges = block_edges(program);
  if (edges.size() < 3) return nothing_to_do("the model has too few layers");

  // A block runs again just before the backward pass reaches its last op.
  std::map<uint32_t, size_t> block_of_sequence;
  for (size_t block = 0; block + 1 < edges.size(); ++block) {
    for (size_t i = edges[block]; i < edges[block + 1]; ++i) {
      program.ops[i].discards_activations = i > edges[block];
      block_of_sequence[program.ops[i].sequence] = block;
      if (keeps_inputs(program.ops[i]) || keeps_result(program.ops[i]))
        add_host_time(program, program.ops[i], kSavingHostNs / 2);
    }
    add_host_time(program, program.ops[edges[block]], kCheckpointHostNs);
  }
  block_of_sequence.erase(kNone);
  std::vector<Op> ops;
  size_t waiting = edges.size() - 1;  // the blocks below this have not run again
  for (const Op& op : program.ops) {
    const auto block =
        op.pass == Pass::kBackward ? block_of_sequence.find(op.sequence) : block_of_sequence.end();
    for (; block != block_of_sequence.end() && waiting > block->second; --waiting) {
      for (size_t i = edges[waiting - 1]; i < edges[waiting]; ++i) {
        Op& again = ops.emplace_back(program.ops[i]);
        again.pass = Pass::kBackward;
        again.is_recomputed = true;
        again.discards_activations = false;
        again.thread = op.thread;
      }
    }
    ops.push_back(op);
  }
  if (waiting > 0) {
    for (Op& op : program.ops) op.discards_activations = false;
    return {RewriteResult::Status::kCannotTell,
            "the backward pass cannot be tied to the layers: record without torch.compile"};
  }
  program.ops = std::move(ops);
  return applied(fmt::format("{} blocks keep only their input, and run again in the backward pass",
                             edges.size() - 1),
                 HowTo(AdviceKind::kCheckpointActivations,
                       "model.gradient_checkpointing_enable()  # or "
                       "torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)"));
}

}  // namespace

const Fix kFix{
    .id = "checkpointing",
    .rewrite = rewrite,
    .needs = Needs::kShapesAndGpu,
    .predicts = "runs each block again in the backward pass. Never advised for speed",
    .charges = "that pass, and host time for each block and each tensor that it saves",
};

}  // namespace ridgeline::fixes::checkpointing
