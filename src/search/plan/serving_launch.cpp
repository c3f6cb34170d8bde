#include <cmath>

#include "base/io/json_writer.h"
#include "base/numbers.h"
#include "job/memory/fit.h"
#include "machine/hardware/rates.h"
#include "search/plan/launch.h"
#include "search/plan/launch_line.h"

namespace ridgeline {
namespace {

class ServerLaunch {
 public:
  ServerLaunch(const ServingRequest& request, const Platform& platform, const Precision& precision,
               const Layout& layout, const Replica& replica)
      : request_(request),
        precision_(precision),
        layout_(layout),
        gpu_(*platform.machine.gpu),
        memory_(replica.memory(1)),
        copies_(layout.replicas()),
        nodes_(std::ceil(layout.gpus / gpus_of_host(platform.cluster, layout.gpus))),
        max_requests_(std::ceil(replica.max_requests() / copies_)),
        has_fp8_cache_(replica.kv_dtype() == Dtype::kFp8),
        quantises_(precision.name == "fp8" && !request.model.quantisation.main &&
                   request.engine() != Engine::kTrtllm) {}

  LaunchLine line() && {
    switch (request_.engine()) {
      case Engine::kVllm: vllm(); break;
      case Engine::kSglang: sglang(); break;
      default: trtllm();
    }
    line_.note("MODEL is a checkpoint in " + precision_.name, !precision_.is_own && !quantises_);
    return std::move(line_);
  }

 private:
  std::string model() const {
    const std::string& own = request_.model.checkpoint;
    return own.empty() || !(precision_.is_own || quantises_) ? "MODEL" : shell_quoted(own);
  }
  std::string draft() const {
    const bool is_known = request_.draft_model && !request_.draft_model->checkpoint.empty();
    return is_known ? request_.draft_model->checkpoint : "DRAFT";
  }
  bool drafts() const { return request_.draft_tokens > 0; }
  bool is_too_long() const {
    return request_.model.positions > 0 && request_.longest_tokens() > request_.model.positions;
  }
  /// Left to itself, an engine would take such a checkpoint's word.
  bool widens_cache() const { return !has_fp8_cache_ && precision_.quantisation.has_fp8_cache; }
  double gpu_mib() const { return memory_bytes(gpu_) / kBytesPerMib; }
  double cache_mib() const {
    return std::max(0.0, memory_.kv_cache_mib + spare_mib(memory_, gpu_));
  }

  /// The flags that vLLM and SGLang share.
  void wide_type() {
    line_.flag("--dtype float16", precision_.name == "fp16");
    line_.flag("--dtype float32", precision_.name == "fp32");
    line_.flag("--kv-cache-dtype bfloat16", widens_cache());
  }

  void vllm() {
    line_.flag("vllm serve " + model());
    line_.size("--tensor-parallel-size", layout_.tensor);
    line_.size("--pipeline-parallel-size", layout_.pipeline);
    line_.size("--data-parallel-size", copies_);
    line_.flag("--enable-expert-parallel", layout_.expert > 1);
    line_.size("--master-addr HOST --node-rank RANK --nnodes", nodes_);
    line_.note(fmt::format("{}; add --headless on the others", kOnEachNode), nodes_ > 1);
    line_.flag("--quantization fp8_per_tensor", quantises_);
    wide_type();
    line_.flag("--kv-cache-dtype fp8", has_fp8_cache_);
    line_.number("--max-num-seqs", max_requests_);
    line_.number("--max-num-batched-tokens", request_.batch_tokens);
    line_.number("--max-model-len", request_.longest_tokens());
    line_.variable("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1", is_too_long());
    const double used_mib = memory_.total_mib() + spare_mib(memory_, gpu_);
    line_.flag(fmt::format("--gpu-memory-utilization {:.2f}", used_mib / gpu_mib()));
    line_.flag("--enable-prefix-caching", request_.prefix_tokens > 0);
    line_.flag("--speculative-config " +
                   shell_quoted(fmt::format(R"({{"model": {}, "num_speculative_tokens": {:g}}})",
                                            json_quoted(draft()), request_.draft_tokens)),
               drafts());
    line_.flag(R"(--kv-transfer-config '{"kv_connector": "NixlConnector", "kv_role": "ROLE"}')",
               request_.prefills_apart);
    line_.note("ROLE is kv_producer to prefill, or kv_consumer to decode", request_.prefills_apart);
  }

  void sglang() {
    line_.flag("sglang serve --model-path " + model());
    line_.size("--tp-size", layout_.tensor * copies_);
    line_.size("--pp-size", layout_.pipeline);
    line_.size("--ep-size", layout_.expert);
    line_.size("--attn-dp-size", copies_);
    line_.size("--dist-init-addr HOST:20000 --node-rank RANK --nnodes", nodes_);
    line_.note(kOnEachNode, nodes_ > 1);
    line_.flag("--quantization fp8", quantises_);
    wide_type();
    line_.flag("--kv-cache-dtype fp8_e4m3", has_fp8_cache_);
    line_.number("--max-running-requests", max_requests_ * copies_);
    line_.number("--chunked-prefill-size", request_.batch_tokens * copies_);
    line_.number("--context-length", request_.longest_tokens());
    line_.variable("SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1", is_too_long());
    line_.flag(fmt::format("--mem-fraction-static {:.3f}",
                           std::min(1.0, (memory_.weights_mib + cache_mib()) / gpu_mib())));
    if (drafts()) {
      line_.flag(request_.draft_model ? "--speculative-algorithm STANDALONE"
                                      : "--speculative-algorithm EAGLE");
      line_.flag("--speculative-draft-model-path " + shell_quoted(draft()));
      line_.number("--speculative-num-steps", request_.draft_tokens);
      line_.number("--speculative-eagle-topk 1 --speculative-num-draft-tokens",
                   request_.draft_tokens + 1);
    }
    line_.flag("--disaggregation-mode ROLE", request_.prefills_apart);
    line_.note("ROLE is prefill or decode", request_.prefills_apart);
  }

  void trtllm() {
    if (nodes_ > 1)
      line_.flag(fmt::format("srun --mpi pmix --nodes {:g} --ntasks {:g} trtllm-llmapi-launch",
                             nodes_, layout_.gpus));
    line_.flag("trtllm-serve " + model());
    line_.size("--tp_size", layout_.tensor * copies_);
    line_.size("--pp_size", layout_.pipeline);
    line_.size("--ep_size", layout_.expert);
    line_.number("--max_batch_size", max_requests_);
    line_.number("--max_num_tokens", request_.batch_tokens);
    line_.number("--max_seq_len", request_.longest_tokens());
    line_.file("--extra_llm_api_options", "trtllm.yaml");
    line_.setting("enable_attention_dp: true", copies_ > 1);
    line_.setting("enable_chunked_prefill: true",
                  request_.longest_tokens() > request_.batch_tokens);
    // Its fraction is of what a pass with no cache leaves free.
    const double free_mib = gpu_mib() - memory_.total_mib() + memory_.kv_cache_mib;
    line_.setting(fmt::format("kv_cache_config: {{dtype: {}, free_gpu_memory_fraction: {:.2f}}}",
                              has_fp8_cache_ ? "fp8" : "auto",
                              share(cache_mib(), std::abs(free_mib))));
    line_.setting(fmt::format("speculative_config: {{decoding_type: {}, max_draft_len: {:g}, "
                              "speculative_model_dir: {}}}",
                              request_.draft_model ? "DraftTarget" : "Eagle", request_.draft_tokens,
                              json_quoted(draft())),
                  drafts());
    line_.setting("cache_transceiver_config: {backend: DEFAULT}", request_.prefills_apart);
    line_.note("add disable_overlap_scheduler: true to the file of a server that prefills",
               request_.prefills_apart);
    line_.note("join the servers with trtllm-serve disaggregated", request_.prefills_apart);
  }

  const ServingRequest& request_;
  const Precision& precision_;
  const Layout& layout_;
  const Gpu& gpu_;
  MemoryUse memory_;
  double copies_;  // of the attention
  double nodes_;
  double max_requests_;  // of each copy
  bool has_fp8_cache_;
  bool quantises_;  // to fp8, as it loads
  LaunchLine line_;
};

}  // namespace

void write_launch(const ServingRequest& request, const Platform& platform,
                  const Precision& precision, const Layout& layout, const Replica& replica,
                  PlanCase& found) {
  ServerLaunch(request, platform, precision, layout, replica).line().write(request.engine(), found);
}

}  // namespace ridgeline
