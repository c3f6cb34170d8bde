#include "job/transformer/transformer.h"

#include "base/lists.h"
#include "base/numbers.h"
#include "job/transformer/blocks.h"

namespace ridgeline {

double Transformer::parameters() const {
  return total_of(blocks_of(*this, {.mode = TransformerStep::Mode::kForward}), &Block::parameters);
}

bool Transformer::has(Mixer mixer) const {
  return std::ranges::count(pattern, mixer, &Layer::mixer) > 0;
}

bool Transformer::resize_to(double count) {
  const auto scaled = [this](double factor) {
    Transformer model = *this;
    for (double* width : {&model.ffn, &model.expert_ffn, &model.shared_ffn}) *width *= factor;
    for (Layer& one : model.pattern) one.ffn *= factor;
    return model;
  };
  const double own = parameters();
  const double in_feeds = scaled(2).parameters() - own;
  if (in_feeds <= 0 || count <= own - in_feeds) return false;
  *this = scaled(1 + (count - own) / in_feeds);
  return true;
}

double total_of(const std::vector<Block>& blocks, double Block::*member) {
  return sum_over(blocks, [&](const Block& block) { return block.count * block.*member; });
}

std::vector<Block> blocks_of(const Transformer& model, const TransformerStep& step) {
  std::vector<Block> blocks;
  blocks.push_back(embedding_block(model, step));
  std::vector<std::pair<Transformer::Layer, LayerFormats>> kinds;
  for (size_t number = 0; number < static_cast<size_t>(model.layers); ++number) {
    const std::pair kind(model.layer(number), model.quantisation.layer(number));
    if (const auto known = std::ranges::find(kinds, kind); known != kinds.end()) {
      ++blocks[1 + static_cast<size_t>(known - kinds.begin())].count;
    } else {
      kinds.push_back(kind);
      blocks.push_back(layer_block(model, step, number));
    }
  }
  blocks.push_back(head_block(model, step));
  return blocks;
}

Work adam_work(double parameters) {
  const Operand state{parameters, Dtype::kFp32, true};
  return {OpClass::kOptimizer, Dtype::kFp32, 0, std::vector(4, state), std::vector(3, state)};
}

std::vector<NamedWork> work_of(const Transformer& model, const TransformerStep& step) {
  std::vector<NamedWork> works = embedding_block(model, step).forward;
  for (size_t number = 0; number < static_cast<size_t>(model.layers); ++number)
    append(works, layer_block(model, step, number).forward);
  append(works, head_block(model, step).forward);
  return works;
}

MemoryUse memory_of(const Transformer& model, const TransformerStep& step) {
  const std::vector<Block> blocks = blocks_of(model, step);
  const double ffn = model.experts > 1 ? model.expert_ffn * model.active_experts : model.ffn;
  const double elements = tokens_in(step) / step.tensor_ways * 3 * ffn;
  return {.weights_mib = total_of(blocks, &Block::weight_bytes) / kBytesPerMib,
          .activations_mib = elements * element_bytes(activation_type(step)) / kBytesPerMib,
          .kv_cache_mib = total_of(blocks, &Block::cache_bytes) / kBytesPerMib};
}

TransformerStep step_for(const ServedBatch& batch, double tensor_ways) {
  const double cached_tokens = std::max(batch.cached_tokens, batch.tokens);
  const double requests = std::max(1.0, batch.requests);
  const double prompts = requests - batch.decoding;
  return {.mode = prompts > 0 ? TransformerStep::Mode::kPrefill : TransformerStep::Mode::kDecode,
          .batch = requests,
          .length = prompts > 0 ? std::max(1.0, (batch.tokens - batch.decoding) / prompts)
                                : cached_tokens / requests,
          .is_fused = true,
          .tensor_ways = tensor_ways,
          .queries = batch.tokens / requests,
          .cached_tokens = cached_tokens};
}

}  // namespace ridgeline
