#include "changes/serving.h"

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "changes/editing.h"
#include "hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kScaledKernelDoubt = 0.25;
constexpr double kFixedNs = 5000;  // of a product or an attention kernel, whatever it reads

std::string setting(const Program& program, const char* vllm, const char* sglang,
                    const char* otherwise) {
  if (program.engine == "vLLM") return fmt::format("vllm serve MODEL {}", vllm);
  return program.engine == "SGLang"
             ? fmt::format("python -m sglang.launch_server --model-path MODEL {}", sglang)
             : otherwise;
}

void scale_blindly(Action& launch, double ratio) {
  const double fixed_ns = std::min(launch.gpu_ns, kFixedNs);
  launch.gpu_ns = fixed_ns + (launch.gpu_ns - fixed_ns) * ratio;
  launch.doubt = kScaledKernelDoubt;
}

bool decodes(const Program& program) { return program.batch && program.batch->kind == "decode"; }

/// In Transformers a step also copies, masks and scores the whole cache.
bool follows_the_cache(const Op& op, const Program& program) {
  const Work& work = *op.work;
  const double cached_tokens = program.batch->cached_tokens;
  const auto is_weight = [](const Operand& read) { return read.is_weight; };
  if (!op.is_modelled() || cached_tokens <= 0 || any_in(work.reads, is_weight) ||
      std::fmod(work.elements(), cached_tokens) != 0)
    return false;
  return work.op_class != OpClass::kNorm && work.op_class != OpClass::kEmbedding &&
         (work.op_class != OpClass::kElementwise || work.elements() <= 128 * cached_tokens);
}

void scale_cache(Op& op, const Program& program, double scale) {
  if (!op.is(OpClass::kAttention) && !follows_the_cache(op, program)) return;
  Work& work = op.edit_work();
  const double context = program.batch->cached_tokens / std::max(1.0, program.batch->requests);
  const bool attends = work.op_class == OpClass::kAttention;
  work.flop *= scale;
  (attends || work.product.n == context ? work.product.n : work.product.k) *= scale;
  for (std::vector<Operand>* operands : {&work.reads, &work.writes}) {
    for (Operand& operand : *operands) {
      const bool is_query =
          attends ? &operand == work.reads.data() || operands == &work.writes
                  : operand.elements < work.elements() / 256 && work.op_class == OpClass::kGemm;
      if (!is_query) operand.elements *= scale;
    }
  }
}

Outcome narrow_weights(Program& program, const Gpu& gpu, Dtype dtype) {
  const bool is_fp8 = dtype == Dtype::kFp8;
  if (is_fp8 && tensor_flop_per_ns(gpu, dtype) == 0) return nothing_to_do("this GPU has no fp8");
  const auto is_wide = [](const Action& action) {
    return action.traits.op_class == OpClass::kGemm && !action.traits.is_quantised;
  };
  const Tally found = tally(program, [&](const Op& op) { return any_in(op.actions, is_wide); });
  double wide_ns = 0;
  bool has_narrow = false;
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      has_narrow |= action.traits.op_class == OpClass::kGemm && action.traits.is_quantised;
      if (!is_wide(action)) continue;
      wide_ns += action.gpu_ns;
      // Decoding streams its weights. A prompt's products gain only from faster arithmetic.
      scale_blindly(action, decodes(program) ? (is_fp8 ? 0.6 : 0.4) : (is_fp8 ? 0.65 : 1.15));
    }
  }
  if (has_narrow || found.ops == 0) return nothing_to_do("the checkpoint is quantised already");
  program.weight_scale = element_bytes(dtype) / 2;
  Outcome outcome =
      applied(fmt::format("products with 16-bit weights take {}", format_ms(wide_ns / 1e6)),
              is_fp8 ? setting(program, "--quantization fp8", "--quantization fp8",
                               "# serve an fp8 checkpoint")
                     : "# serve a 4-bit checkpoint (AWQ or GPTQ)",
              "The engine's quantised kernels reach their usual share of the GPU. This has not "
              "been checked against a measurement.");
  outcome.is_lossy = true;
  return outcome;
}

}  // namespace

Outcome fp8_kv_cache(Program& program, const FixContext& /*context*/) {
  if (!program.batch) return nothing_to_do("the job has no KV cache");
  if (!decodes(program))
    return nothing_to_do("a prompt's attention is limited by arithmetic, not by the cache");
  double attention_ns = 0;
  for (Op& op : program.ops) {
    const bool is_modelled = op.is(OpClass::kAttention) || follows_the_cache(op, program);
    for (Action& action : op.actions) {
      if (action.traits.op_class == OpClass::kAttention && action.traits.is_quantised)
        return nothing_to_do("the cache is in fp8 already");
      if (action.kind != Action::Kind::kLaunch ||
          (!is_modelled && action.traits.op_class != OpClass::kAttention))
        continue;
      attention_ns += action.gpu_ns;
      scale_blindly(action, 0.6);
    }
  }
  if (attention_ns == 0) return nothing_to_do("no kernel reads a KV cache");
  program.kv_scale = 0.5;
  Outcome outcome =
      applied(fmt::format("reading the cache takes {}, and twice the requests would fit",
                          format_ms(attention_ns / 1e6)),
              setting(program, "--kv-cache-dtype fp8", "--kv-cache-dtype fp8_e4m3",
                      "# serve with an engine that has an fp8 KV cache"),
              "Attention over half the bytes takes 60% of the time. This has not been checked "
              "against a measurement.");
  outcome.is_lossy = true;
  return outcome;
}

Outcome apply_to_server(const Fix& fix, Program& program, const FixContext& context) {
  if (fix.id == "fp8-kv-cache") return fix.rewrite(program, context);
  if (fix.id == "fp8" || fix.id == "int4-weights") {
    if (!context.machine.gpu)
      return {Outcome::Status::kCannotTell, "the GPU is unknown: give --gpu"};
    return narrow_weights(program, *context.machine.gpu,
                          fix.id == "fp8" ? Dtype::kFp8 : Dtype::kInt4);
  }
  if (fix.id != "cuda-graphs") return nothing_to_do("a serving engine has no such setting");
  Outcome outcome = fix.rewrite(program, context);
  if (outcome.changed_program())
    outcome.status = Outcome::Status::kApplied;  // an engine pads to the sizes it captured
  if (outcome.changed_program())
    outcome.text = "the step's kernels are launched one by one, outside the engine's graphs";
  outcome.how =
      decodes(program)
          ? setting(program, "# without --enforce-eager", "# without --disable-cuda-graph",
                    "# turn the engine's CUDA graphs on")
          : setting(program, "--max-cudagraph-capture-size TOKENS  # and without --enforce-eager",
                    "--enable-piecewise-cuda-graph", "# capture graphs for this many tokens");
  return outcome;
}

Outcome scale_context(Program& program, double scale, const Machine& machine) {
  if (!program.batch) return nothing_to_do("no prefill or decode steps were found");
  const bool is_prompt = !decodes(program);
  for (Op& op : program.ops) {
    const bool is_scores = op.is(OpClass::kAttention) || op.is(OpClass::kSoftmax) ||
                           (op.is(OpClass::kGemm) && !op.work->reads[1].is_weight);
    if (machine.gpu && (is_scores || !is_prompt)) scale_cache(op, program, scale);
    for (Action& action : op.actions) {
      if (action.traits.op_class == OpClass::kAttention && !(op.is_modelled() && machine.gpu))
        scale_blindly(action, scale);
    }
  }
  // A prompt has more queries too, which for all but attention is the same as a larger batch.
  const ServedBatch batch = *program.batch;
  if (is_prompt) scale_batch(program, scale, machine);
  program.batch = {batch.kind, batch.requests, batch.decoding,
                   batch.tokens * (is_prompt ? scale : 1), batch.cached_tokens * scale};
  return applied("", "", "A longer context runs the same kernels.");
}

}  // namespace ridgeline
