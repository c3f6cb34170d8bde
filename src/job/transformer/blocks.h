#pragma once

#include "job/transformer/transformer.h"

namespace ridgeline {

Block embedding_block(const Transformer& model, const TransformerStep& step);
Block layer_block(const Transformer& model, const TransformerStep& step, size_t number);
Block head_block(const Transformer& model, const TransformerStep& step);

Dtype activation_type(const TransformerStep& step);
/// That one GPU takes through a layer.
double tokens_in(const TransformerStep& step);

}  // namespace ridgeline
