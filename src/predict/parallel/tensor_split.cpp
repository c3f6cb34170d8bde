#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "job/gradients.h"
#include "predict/parallel/microbatch.h"
#include "predict/parallel/scale_out.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// Of any attention, fused or as a batch of matmuls. 0 if no shape says. Its shape counts heads
/// times samples, and the linear layers that feed it count the tokens of all samples.
double max_heads(const Program& program) {
  constexpr size_t kProjections = 3;
  std::vector<double> rows;
  double heads = 0;
  for (const Op& op : program.ops) {
    const Matmul& matmul = op.work->matmul;
    if (op.pass != Pass::kForward) continue;
    if (op.is(OpClass::kAttention) || (op.is(OpClass::kGemm) && matmul.batch > 1)) {
      const auto recent = std::span(rows).last(std::min(rows.size(), kProjections));
      // A server's requests have lengths of their own, which one shape does not give.
      const double samples = recent.empty() || !program.serving.engine.empty()
                                 ? 1
                                 : std::max(1.0, share(std::ranges::min(recent), matmul.m));
      heads = std::max(heads, std::ceil(matmul.batch / samples - 1e-6));
    } else if (is_forward_linear(op)) {
      rows.push_back(matmul.m);
    }
  }
  return heads;
}

}  // namespace

void split_tensors(Program& program, const Layout& layout, const Platform& platform) {
  const double ways = layout.tensor;
  if (ways == 1) return;
  const std::optional<Operand> residual = residual_of(program);
  if (!residual)
    throw Error(
        "tensor parallelism needs the shapes of the model's layers. Record with record_shapes=True "
        "and no graphs, or give --model.");
  if (!any_in(program.ops, attends))
    throw Error(
        "tensor parallelism is predicted only for transformers, and this trace has no attention.");

  if (const double heads = max_heads(program); heads > 0 && ways > heads)
    throw Error(fmt::format(
        "attention cannot be split {:.0f} ways: it has {:.0f} heads. Give fewer.", ways, heads));

  if (!program.serving.engine.empty() && any_in(program.ops, [](const Op& op) {
        return op.work->op_class == OpClass::kCommunication;
      }))
    throw Error(
        "this server splits its model already. For another split, use `ridgeline estimate "
        "transformer`.");
  program.tensor_ways = ways;
  const uint16_t main = program.main_stream();
  const double reduce_ns =
      platform.layer_collective_ns(Collective::kAllReduce, residual->bytes(),
                                   layout.tensor_group(platform.cluster), program.trains());
  const Exchange reduction{Collective::kAllReduce, residual->dtype, kTensorGroup,
                           static_cast<uint32_t>(ways)};
  bool has_attended = false;
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    const bool ends_layer = attends(op) && !std::exchange(has_attended, true);
    if (op.is(OpClass::kGemm) && op.work->reads[1].is_weight) has_attended = false;
    // Norms and residual sums are repeated on every GPU.
    const bool is_repeated = !is_matrix_class(op.work->op_class) &&
                             op.work->elements() <= residual->elements &&
                             op.pass != Pass::kOptimizer && !op.stores_gradient;
    if (op.work->is_modelled() && !is_repeated) {
      Work& work = op.edit_work();
      for (std::vector<Operand>* operands : {&work.reads, &work.writes}) {
        for (Operand& operand : *operands) operand.elements /= ways;
      }
      work.flop /= ways;
      Matmul& matmul = work.matmul;
      (matmul.batch >= ways && work.experts == 1    ? matmul.batch
       : matmul.k > matmul.n && matmul.k > matmul.m ? matmul.k
                                                    : matmul.n) /= ways;
    }
    ops.push_back(std::move(op));
    // One for the attention and one for the feed-forward part. Both block the stream, so where is
    // no matter.
    for (int i = 0; ends_layer && i < 2; ++i)
      ops.push_back(collective_op(ops.back(), reduction, residual->bytes(), reduce_ns, main));
  }
  program.ops = std::move(ops);
}

}  // namespace ridgeline
