#include "job/transformer/transformer.h"

#include "base/lists.h"
#include "job/transformer/blocks.h"

namespace ridgeline {

double Transformer::parameters() const {
  return total_of(blocks_of(*this, {.mode = TransformerStep::Mode::kForward}), &Block::parameters);
}

double total_of(const std::vector<Block>& blocks, double Block::*member) {
  return sum_over(blocks, [&](const Block& block) { return block.count * block.*member; });
}

std::vector<Block> blocks_of(const Transformer& model, const TransformerStep& step) {
  std::vector<Block> blocks;
  blocks.push_back(embedding_block(model, step));
  std::vector<Transformer::Layer> kinds;
  for (size_t number = 0; number < static_cast<size_t>(model.layers); ++number) {
    const auto known = std::ranges::find(kinds, model.layer(number));
    if (known != kinds.end()) {
      ++blocks[1 + static_cast<size_t>(known - kinds.begin())].count;
    } else {
      blocks.push_back(layer_block(model, step, kinds.emplace_back(model.layer(number))));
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
  std::vector<Block> blocks{embedding_block(model, step)};
  for (size_t number = 0; number < static_cast<size_t>(model.layers); ++number)
    blocks.push_back(layer_block(model, step, model.layer(number)));
  blocks.push_back(head_block(model, step));
  std::vector<NamedWork> works;
  for (Block& block : blocks) append(works, std::move(block.forward));
  if (step.mode != TransformerStep::Mode::kTrain) return works;
  for (size_t i = blocks.size(); i-- > 0;) append(works, std::move(blocks[i].backward));
  works.push_back({"adam", adam_work(total_of(blocks, &Block::parameters))});
  return works;
}

TransformerMemory memory_of(const Transformer& model, const TransformerStep& step) {
  const std::vector<Block> blocks = blocks_of(model, step);
  const double bytes = element_bytes(activation_type(step));
  const double tokens = tokens_in(step) / step.tensor_ways;
  if (step.mode != TransformerStep::Mode::kTrain) {
    const double ffn = model.experts > 1 ? model.expert_ffn * model.active_experts : model.ffn;
    return {.weights = total_of(blocks, &Block::weight_bytes),
            .activations = tokens * 3 * ffn * bytes,
            .kv_cache = total_of(blocks, &Block::cache_bytes)};
  }
  const double parameters = total_of(blocks, &Block::parameters);
  const Block& layer = blocks[blocks.size() - 2];
  // Half-precision weights have an fp32 master, beside Adam's two moments.
  return {parameters * bytes, parameters * bytes, parameters * (16 - 2 * bytes),
          total_of(blocks, &Block::saved_bytes) + layer.live_bytes - layer.saved_bytes +
              8 * tokens * model.vocabulary};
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
