#pragma once

#include "job/job.h"

namespace ridgeline::fixes::fused_attention {

/// In 16 bits, `scaled_dot_product_attention` has a fused kernel for what it ran unfused in fp32.
void fuse_fallen_back(Job& job);

}  // namespace ridgeline::fixes::fused_attention
