// Eager attention is a batched matmul that writes a matrix of scores, a softmax over that matrix,
// and a matmul that reads it; its backward is likewise a softmax among four matmuls. The fused
// kernel replaces these, every other op on the scores, and the copies that line the heads up.

#include "predict/fixes/fused_attention.h"

#include <fmt/core.h>

#include <map>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::fused_attention {
namespace {

constexpr size_t kReach = 24;  // ops between a softmax and its matmuls

struct Attention {
  size_t first = 0;
  size_t last = 0;
  Matmul scores;
  Dtype dtype = Dtype::kUnknown;
  bool has_dropout = false;
};

bool touches(const Op& op, double elements) {
  const auto same = [elements](const Operand& operand) { return operand.elements == elements; };
  return any_in(op.work->reads, same) || any_in(op.work->writes, same);
}

bool is_linear_layer(const Op& op) { return op.is(OpClass::kGemm) && op.work->matmul.batch == 1; }

std::optional<Attention> attention_around(const std::vector<Op>& ops, size_t softmax) {
  const double elements = ops[softmax].work->elements();
  Attention found{softmax, softmax};
  bool is_read = false;
  const auto is_matmul = [&](size_t i) {
    return ops[i].is(OpClass::kGemm) && touches(ops[i], elements);
  };
  for (size_t i = softmax; i-- > 0 && softmax - i < kReach && !is_linear_layer(ops[i]);) {
    if (!is_matmul(i)) continue;
    found.first = i;
    if (ops[i].work->writes[0].elements != elements || found.scores.m > 0) continue;
    found.scores = ops[i].work->matmul;
    found.dtype = ops[i].work->dtype == Dtype::kTf32 ? Dtype::kFp32 : ops[i].work->dtype;
  }
  for (size_t i = softmax + 1; i < ops.size() && i - softmax < kReach && !is_linear_layer(ops[i]);
       ++i) {
    if (!is_matmul(i)) continue;
    found.last = i;
    is_read = true;
  }
  if (found.scores.m == 0 || !is_read) return std::nullopt;

  const Matmul& scores = found.scores;
  const auto lines_up_heads = [&](const Op& op) {
    const double size = op.work->elements();
    const bool is_plain = op.work->op_class == OpClass::kCopy || op.name == "aten::mul";
    return !op.launches() || (is_plain && op.work->reads.size() == 1 &&
                              (size == scores.batch * scores.m * scores.k ||
                               size == scores.batch * scores.n * scores.k));
  };
  while (found.first > 0 && lines_up_heads(ops[found.first - 1])) --found.first;
  while (found.last + 1 < ops.size() && lines_up_heads(ops[found.last + 1])) ++found.last;
  for (size_t i = found.first; i <= found.last; ++i) {
    const Work& work = *ops[i].work;
    found.has_dropout |= work.form == Form::kDropout;
    // The fallback works in fp32 on inputs that a fused kernel would take as they are.
    if (ops[i].called == "aten::scaled_dot_product_attention" && is_cast(work) &&
        is_half(work.reads[0].dtype))
      found.dtype = work.reads[0].dtype;
  }
  return found;
}

Work fused_work(const Attention& attention, bool is_backward) {
  const Matmul& scores = attention.scores;
  const Operand queries{scores.batch * scores.m * scores.k, attention.dtype};
  const Operand keys{scores.batch * scores.n * scores.k, attention.dtype};
  Work work{OpClass::kAttention,   attention.dtype, 2 * scores.flop(),
            {queries, keys, keys}, {queries},       scores};
  work.form = attention.has_dropout ? Form::kDropout : Form::kPlain;
  if (is_backward) {
    work.is_backward = true;
    work.flop *= 2.5;
    work.writes = work.reads;
    work.reads.insert(work.reads.end(), 2, queries);
  }
  return work;
}

/// Gives the fused kernel the inputs and the results of the ops that it replaces.
void connect(Work& fused, std::span<const Op> replaced) {
  std::vector<Operand> inputs;
  std::vector<Operand> results;
  for (const Op& op : replaced) {
    if (!op.launches()) continue;
    for (const Operand& read : op.work->reads) {
      const auto is_same = [&](const Operand& other) { return other.id == read.id; };
      if (std::erase_if(results, is_same) == 0) inputs.push_back(read);
    }
    append(results, op.work->writes);
  }
  adopt_ids(fused.reads, std::move(inputs));
  adopt_ids(fused.writes, std::move(results));
}

bool has_fallen_back(const Program& program) {
  return any_in(program.ops, [](const Op& op) {
    return op.is(OpClass::kSoftmax) && op.called == "aten::scaled_dot_product_attention";
  });
}

RewriteResult fuse_attention(Job& job) {
  Program& program = job.program;
  std::vector<Op>& ops = program.ops;
  std::map<std::pair<double, double>, double> calls_by_size;
  Matmul largest;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!ops[i].is(OpClass::kSoftmax)) continue;
    const std::optional<Attention> attention = attention_around(ops, i);
    if (!attention) continue;
    const bool is_backward = ops[i].work->is_backward;
    const double host_ns = job.machine.constants.attention_host_ns;
    Work work = fused_work(*attention, is_backward);
    connect(work, std::span(ops).subspan(attention->first, attention->last + 1 - attention->first));
    Op fused = new_op(program, ops[i], "fused attention", work, host_ns, is_backward ? 3 : 1);
    for (size_t j = attention->first; j <= attention->last; ++j) {
      if (ops[j].launches()) ops[j].drop();
    }
    append(fused.actions, std::move(ops[i].actions));
    ops[i] = std::move(fused);
    if (!is_backward) ++calls_by_size[{attention->scores.m, attention->scores.n}];
    if (attention->scores.flop() > largest.flop()) largest = attention->scores;
  }
  if (largest.m == 0) return nothing_to_do("there is no eager attention");
  return applied(
      fmt::format("{} write out the {:.0f} x {:.0f} score matrix",
                  format_count(calls_by_size[{largest.m, largest.n}], "attention call"), largest.m,
                  largest.n),
      HowTo(AdviceKind::kFusedAttention,
            "F.scaled_dot_product_attention(q, k, v)  # or attn_implementation=\"sdpa\""));
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  const bool is_called_already = has_fallen_back(job.program);
  RewriteResult outcome = fuse_attention(job);
  if (is_called_already && outcome.changed_program())
    outcome.how =
        "# scaled_dot_product_attention fell back to plain ops: give it 16-bit inputs, or as many "
        "KV heads as query heads";
  return validated(outcome);
}

std::string_view applier_declines(const Job& job) {
  const auto has_switch = [](const Op& op) {
    return op.is(OpClass::kSoftmax) && op.called != "aten::scaled_dot_product_attention" &&
           contains_any(op.origin->file, {"transformers/", "timm/"});
  };
  return any_in(job.program.ops, has_switch)
             ? ""
             : "it switches only Transformers' and timm's attention";
}

}  // namespace

void fuse_fallen_back(Job& job) {
  if (has_fallen_back(job.program)) fuse_attention(job);
}

const Fix kFix{
    .id = "fused-attention",
    .rewrite = rewrite,
    .concerns = [](const Op& op) { return op.is(OpClass::kSoftmax); },
    .applier_declines = applier_declines,
    .needs = Needs::kShapesAndGpu,
    .recipe = "fused-attention",
    .predicts = "replaces matmul, softmax, matmul and the copies around them",
    .charges = "padding to tiles, dropout",
};

}  // namespace ridgeline::fixes::fused_attention
