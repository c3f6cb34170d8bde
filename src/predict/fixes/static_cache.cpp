#include <fmt/core.h>

#include <cmath>
#include <span>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/replanning.h"
#include "machine/cost/constants.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/step_graphs.h"

namespace ridgeline::fixes::static_cache {
namespace {

Op tiny_op(const Program& program, const Op& beside, std::string_view name) {
  const Operand place{1, Dtype::kInt64};
  return new_op(program, beside, name, {OpClass::kElementwise, Dtype::kFp32, 0, {place}, {place}},
                0);
}

double fixed_length(double tokens) {
  return std::max(kMinCacheTokens, std::exp2(std::ceil(std::log2(tokens))));
}

/// The ops since the layer's last matmul. A growing cache is copied whole for each token, and a
/// fixed one takes the token in place. A copy for the query heads is of the whole length.
void write_in_place(const Matmul& scores, std::vector<Op>& ops) {
  const auto is_cache = [&](const Operand& operand) {
    return std::fmod(operand.elements, scores.n * scores.k) == 0;
  };
  for (auto op = ops.rbegin(); op != ops.rend() && !op->is(OpClass::kGemm); ++op) {
    if (!any_in(op->work->reads, is_cache) && !any_in(op->work->writes, is_cache)) continue;
    const double tokens = op->is(OpClass::kCompiled) ? 1 : fixed_length(scores.n);
    Work& work = op->edit_work();
    for (std::vector<Operand>* operands : {&work.reads, &work.writes}) {
      for (Operand& operand : *operands) {
        if (is_cache(operand)) operand.elements *= tokens / scores.n;
      }
    }
    if (op->name == "aten::cat") op->drop();
  }
}

/// Attention reads the whole cache under a mask, and for that a fused kernel needs a key for each
/// query head. The compiler's loops read shared keys in place, with the softmax between them.
void lengthen(const Program& program, Op& attention, std::vector<Op>& ops) {
  Work& work = attention.edit_work();
  Matmul& scores = work.matmul;
  const double length = fixed_length(scores.n);
  const bool shares_keys = work.reads[1].elements < scores.batch * scores.n * scores.k;
  const bool is_in_place = shares_keys && attention.is_compiled;
  const double growth = length / scores.n;
  work.flop *= growth;
  scores.n = length;
  if (is_in_place) ops.insert(ops.end(), 3, tiny_op(program, attention, "softmax"));
  for (Operand& cached : std::span(work.reads).subspan(1, 2)) {
    cached.elements = is_in_place ? cached.elements * growth : scores.batch * scores.n * scores.k;
    if (!shares_keys || is_in_place) continue;
    const Work repeated = strided_copy_work(cached, cached.dtype);
    ops.push_back(new_op(program, attention, "repeat heads", repeated, 0));
  }
}

/// Each layer also finds its place in the cache, writes a key and a value, and turns the mask into
/// a bias.
void fix_length(Program& program) {
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    if (op.is(OpClass::kAttention) && op.work->reads.size() >= 3) {
      write_in_place(op.work->matmul, ops);
      ops.insert(ops.end(), op.is_compiled ? 2 : 8, tiny_op(program, op, "cache"));
      lengthen(program, op, ops);
    }
    ops.push_back(std::move(op));
  }
  program.ops = std::move(ops);
}

/// Compiled for a fixed cache, a matmul with one row is a sum, and takes in the loop that feeds
/// it.
void fuse_into_matmuls(Program& program) {
  Op* loop = nullptr;
  for (Op& op : program.ops) {
    if (!op.launches()) continue;
    if (loop != nullptr && op.is_compiled && is_half_linear(op) && op.work->matmul.m == 1)
      loop->drop();
    loop = op.is(OpClass::kCompiled) ? &op : nullptr;
  }
}

/// Dynamo checks its guards while the graph runs, and only then is the token chosen.
void check_guards(Program& program) {
  const size_t next = program.ops_through_head();
  if (next >= program.ops.size() || program.ops[next].actions.empty()) return;
  const double layers = tally(program, [](const Op& op) { return op.is(OpClass::kGemm); }).ops;
  program.ops[next].actions.front().host_ns += program.host_ns(kGuardsNsPerLinear) * layers;
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.generates() || program.serving.batch->kind != "decode")
    return nothing_to_do("the step is not a token of `generate`");
  const Tally eager =
      tally(program, [](const Op& op) { return op.launches() && !op.is_in_graph(); });
  if (eager.gpu_share < 0.5) return nothing_to_do("the job uses graphs already");
  drop_plans(program, "attention");
  fuse_into_matmuls(program);
  fix_length(program);
  capture(program);
  check_guards(program);
  RewriteResult outcome = applied(
      fmt::format(
          "the host launches {} for each token, because the growing KV cache rules out a graph",
          format_count(eager.ops, "op")),
      "model.generate(..., cache_implementation=\"static\")  # this also compiles it",
      "The cache has the next power of two as its length, and at least 512.");
  const std::optional<MemoryUse> memory = job.memory_use();
  if (memory && memory->kv_cache_mib > kMaxCacheMib)
    outcome.assumption += " A cache over 4 GiB needs the edit, because `--apply` leaves it alone.";
  return outcome;
}

}  // namespace

const Fix kFix{
    .id = "static-cache",
    .rewrite = rewrite,
    .predicts =
        "gives `generate` a cache of fixed length, and replays the model's call from a graph. "
        "Choosing each token stays on the host",
    .charges =
        "Dynamo's guards, attention over the whole cache, its bookkeeping and, without `compile`, "
        "a copy of shared keys for each head",
};

}  // namespace ridgeline::fixes::static_cache
