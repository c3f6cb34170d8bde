#include <array>

#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

struct AttentionSignature {
  std::string_view name;
  bool heads_first;  // batch, heads, sequence, depth; otherwise batch, sequence, heads, depth
  size_t causal;     // the argument that says so
  size_t dropout;
};
constexpr auto kAttentionSignatures = std::to_array<AttentionSignature>({
    {"_flash_attention_forward", false, 8, 7},
    {"_flash_attention_backward", false, 11, 10},
    {"_efficient_attention_forward", false, 9, 8},
    {"_efficient_attention_backward", false, 14, 11},
    {"_cudnn_attention_forward", true, 10, 9},
    {"_cudnn_attention_backward", true, 14, 13},
    {"_scaled_dot_product_flash_attention", true, 4, 3},
    {"_scaled_dot_product_flash_attention_backward", true, 11, 10},
    {"_scaled_dot_product_efficient_attention", true, 6, 5},
    {"_scaled_dot_product_efficient_attention_backward", true, 11, 9},
    {"_scaled_dot_product_cudnn_attention", true, 6, 5},
    {"_scaled_dot_product_cudnn_attention_backward", true, 14, 13},
    {"flash_attn::_flash_attn_forward", false, 5, 3},
    {"flash_attn::_flash_attn_backward", false, 11, 9},
});

// Five matmuls for the forward pass's two, as the scores are computed again.
constexpr double kBackwardMatmuls = 2.5;

std::optional<Work> attention(const OpFacts& op, const AttentionSignature& signature) {
  const bool is_backward = signature.name.ends_with("backward");
  const size_t first = is_backward ? 1 : 0;
  const Tensor* query = op.tensor(first);
  const Tensor* key = op.tensor(first + 1);
  const Tensor* value = op.tensor(first + 2);
  // Packed sequences have three dimensions, and lengths that the trace does not hold.
  if (query == nullptr || key == nullptr || value == nullptr || query->rank() != 4) {
    return std::nullopt;
  }
  const int heads = signature.heads_first ? 1 : 2;
  const int sequence = signature.heads_first ? 2 : 1;
  const Matmul scores{query->dim(0) * query->dim(heads), query->dim(sequence), key->dim(sequence),
                      query->dim(3)};
  const double triangle = std::min(scores.m, scores.n);
  const double masked = op.value(signature.causal, 0, 0) != 0 ? triangle * (triangle - 1) / 2 : 0;
  const double flop =
      2 * scores.batch * (scores.m * scores.n - masked) * (scores.k + value->dim(3));

  const Operand output{scores.batch * scores.m * value->dim(3), query->dtype};
  const std::vector inputs{operand_of(*query), operand_of(*key), operand_of(*value)};
  Work work{OpClass::kAttention, query->dtype, flop, inputs, {output}, scores};
  if (op.value(signature.dropout, 0, 0) > 0) work.form = Form::kDropout;
  if (is_backward) {
    work.flop *= kBackwardMatmuls;
    work.reads.insert(work.reads.begin(), 2, output);
    work.writes = inputs;
  }
  return work;
}

}  // namespace

std::optional<Work> model_attention(const OpFacts& op) {
  for (const AttentionSignature& signature : kAttentionSignatures) {
    if (op.name == signature.name) return attention(op, signature);
  }
  return std::nullopt;
}

}  // namespace ridgeline
