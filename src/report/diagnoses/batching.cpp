#include "report/diagnoses/batching.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"

namespace ridgeline {

std::vector<std::string> advise_on_batches(const StepKind& kind, std::string_view engine,
                                           bool is_server) {
  static constexpr double kFarFromRoof = 0.4;
  std::vector<std::string> advice;
  const auto named = [&](const char* vllm, const char* sglang) {
    return engine == "vLLM"     ? fmt::format(" ({})", vllm)
           : engine == "SGLang" ? fmt::format(" ({})", sglang)
                                : "";
  };
  if (kind.name == "decode" && kind.verdict.bound != "compute") {
    advice.push_back(
        fmt::format("{} however many requests there are, so throughput grows with concurrency{}. "
                    "`ridgeline whatif --sweep batch` gives the curve.",
                    kind.verdict.bound == "memory" ? "The same weights are read"
                                                   : "The host does about the same work",
                    named("--max-num-seqs", "--max-running-requests")));
  }
  const auto is_slow = [](const OpRow& op) {
    return op.op_class == "gemm" && op.roof_fraction && op.roof_fraction < kFarFromRoof;
  };
  if (is_server && is_one_of(kind.verdict.bound, {"memory", "compute"}) && !kind.ops.empty() &&
      is_slow(kind.ops[0])) {
    advice.push_back(
        fmt::format("The largest matmul in a {} step reaches {} of its roofline: try the engine's "
                    "other kernels, or tune them for these shapes.",
                    kind.name, format_percent(*kind.ops[0].roof_fraction)));
  }
  if (kind.name == "mixed") {
    advice.push_back(fmt::format(
        "Decoding stalls for {} while a prompt is prefilled. Smaller chunks{} shorten the stall, "
        "but delay the first token.",
        format_ms(kind.real_ms), named("--max-num-batched-tokens", "--chunked-prefill-size")));
  }
  if (kind.name != "decode" && kind.verdict.bound == "compute" && is_server)
    advice.emplace_back(
        "Prefill is compute-bound: use prefix caching, or run prefill on separate GPUs.");
  return advice;
}

}  // namespace ridgeline
