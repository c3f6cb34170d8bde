#include <charconv>

#include "base/text.h"
#include "frontends/trace/served_steps.h"

namespace ridgeline {
namespace {

/// The number just after the first `key`; 0 if there is none.
double after(std::string_view text, std::string_view key) {
  const size_t at = text.find(key);
  uint64_t number = 0;
  if (at != std::string_view::npos)
    std::from_chars(text.data() + at + key.size(), text.data() + text.size(), number);
  return std::min(static_cast<double>(number), 1e15);
}

double before(std::string_view text, std::string_view key) {
  const size_t at = text.find(key);
  return at == std::string_view::npos || at == 0
             ? 0
             : after(text.substr(text.find_last_not_of("0123456789", at - 1) + 1), "");
}

ServedBatch batch_of(double prompts, double prompt_tokens, double decoding, double cached_tokens) {
  return {prompts == 0    ? "decode"
          : decoding == 0 ? "prefill"
                          : "mixed",
          prompts + decoding, decoding,
          prompts > 0 && prompt_tokens == 0 ? 0 : prompt_tokens + decoding, cached_tokens};
}

/// execute_context_2(512)_generation_30(30), where a detailed one has (sq512sk600sqsq...) for
/// queries and keys.
ServedBatch read_vllm(std::string_view name) {
  const size_t split = name.find("_generation_");
  const std::string_view prompts = name.substr(0, split);
  const std::string_view decoding = name.substr(split);
  return batch_of(after(prompts, "context_"), std::max(after(prompts, "(sq"), after(prompts, "(")),
                  after(decoding, "generation_"), after(prompts, "sk") + after(decoding, "sk"));
}

ServedBatch read_sglang(std::string_view name) {
  const double requests = after(name, "bs=");
  if (contains_any(name, {"[DECODE", "[VERIFY", "[TARGET_VERIFY", "[DRAFT"})) {
    using enum ServedBatch::Speculation;
    ServedBatch batch = batch_of(0, 0, requests, after(name, "g_sk="));
    batch.tokens = std::max(batch.tokens, after(name, "g_sq="));
    batch.speculation = contains(name, "VERIFY")          ? kVerify
                        : contains(name, "[DRAFT_EXTEND") ? kCatchUp
                        : contains(name, "[DRAFT")        ? kDraft
                                                          : kNo;
    return batch;
  }
  ServedBatch batch =
      batch_of(std::max(1.0, requests), after(name, "toks="), 0, after(name, "c_sk="));
  if (contains(name, "[MIXED")) batch.kind = "mixed";
  return batch;
}

}  // namespace

std::optional<std::pair<std::string_view, ServedBatch>> read_engine_mark(std::string_view name) {
  if (name.starts_with("execute_") && contains(name, "context_") &&
      contains(name, "_generation_")) {
    const ServedBatch batch = read_vllm(name);
    return batch.requests > 0 ? std::optional(std::pair("vLLM", batch)) : std::nullopt;
  }
  if (name.starts_with("execute_new_"))
    return {{"vLLM", batch_of(after(name, "new_"), 0, after(name, "cached_"), 0)}};
  if (name.starts_with("step[") && contains(name, " bs=") && !contains(name, "IDLE"))
    return {{"SGLang", read_sglang(name)}};
  if (name.starts_with("[Executor] _forward_step") && contains(name, " gen reqs"))
    return {{"TensorRT-LLM", batch_of(before(name, " ctx reqs"), before(name, " ctx tokens"),
                                      before(name, " gen reqs"), 0)}};
  return std::nullopt;
}

}  // namespace ridgeline
