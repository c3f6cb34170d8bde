#pragma once

#include <string>

#include "job/program/program.h"

namespace ridgeline {

// What the rewrites of a served model share.

bool decodes(const Program& program);
/// In Transformers a step also copies, masks and scores the whole cache.
bool follows_the_cache(const Op& op, const Program& program);
/// For a kernel with no shapes.
void scale_server_kernel(Action& launch, double ratio);
/// The command that starts the job's engine with a flag.
std::string engine_setting(const Program& program, const char* vllm, const char* sglang,
                           const char* otherwise);

/// Whether any kernel of a class reads weights, or a cache, of under 16 bits.
bool runs_quantised(const Program& program, OpClass op_class);

}  // namespace ridgeline
