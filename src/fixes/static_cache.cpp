#include <fmt/core.h>

#include <cmath>
#include <span>

#include "base/units.h"
#include "fixes/fix.h"
#include "fixes/step_graphs.h"
#include "job/editing.h"
#include "job/replanning.h"

namespace ridgeline::fixes::static_cache {
namespace {

constexpr double kShortestCache = 512;

/// Attention reads the whole cache under a mask, and for that needs a key for each query head.
void lengthen(const Program& program, Op& attention, std::vector<Op>& ops) {
  Work& work = attention.edit_work();
  Product& scores = work.product;
  const double length = std::max(kShortestCache, std::exp2(std::ceil(std::log2(scores.n))));
  const bool shares_keys = work.reads[1].elements < scores.batch * scores.n * scores.k;
  work.flop *= length / scores.n;
  scores.n = length;
  for (Operand& cached : std::span(work.reads).subspan(1, 2)) {
    cached.elements = scores.batch * scores.n * scores.k;
    if (!shares_keys) continue;
    const Work repeated = strided_copy_work(cached, cached.dtype);
    ops.push_back(new_op(program, attention, "repeat heads", repeated, 0));
  }
}

/// Each layer also finds its place in the cache, and turns the mask into a bias.
void fix_length(Program& program) {
  const Operand place{1, Dtype::kInt64};
  const Work small{OpClass::kElementwise, Dtype::kFp32, 0, {place}, {place}};
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    if (op.is(OpClass::kAttention) && op.work->reads.size() >= 3) {
      ops.insert(ops.end(), op.is_compiled ? 2 : 6, new_op(program, op, "cache", small, 0));
      lengthen(program, op, ops);
    }
    ops.push_back(std::move(op));
  }
  program.ops = std::move(ops);
}

/// Compiled for a fixed cache, a product with one row is a sum, and takes in the loop that feeds
/// it.
void fuse_into_products(Program& program) {
  Op* loop = nullptr;
  for (Op& op : program.ops) {
    if (!op.launches()) continue;
    if (loop != nullptr && op.is_compiled && is_half_linear(op) && op.work->product.m == 1)
      loop->drop();
    loop = op.is(OpClass::kCompiled) ? &op : nullptr;
  }
}

Outcome rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.generates() || program.batch->kind != "decode")
    return nothing_to_do("the step is not a token of `generate`");
  const Tally eager =
      tally(program, [](const Op& op) { return op.launches() && !op.is_in_graph(); });
  if (eager.gpu_share < 0.5) return nothing_to_do("the job uses graphs already");
  drop_plans(program, "attention");
  fuse_into_products(program);
  fix_length(program);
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
      "The cache has the next power of two as its length, and at least 512.");
}

}  // namespace

const Fix kFix{
    .id = "static-cache",
    .rewrite = rewrite,
    .applier = Applier{.risk = 125, .crash_clues = "captur|static_cache|generation.py"},
    .predicts =
        "gives `generate` a cache of fixed length, and replays the model's call from a graph. "
        "Choosing each token stays on the host, and overlaps the next",
    .charges = "attention over the whole cache, and its bookkeeping",
};

}  // namespace ridgeline::fixes::static_cache
