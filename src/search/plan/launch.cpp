#include "search/plan/launch.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"

namespace ridgeline {
namespace {

class Line {
 public:
  explicit Line(std::string start) : text_(std::move(start)) {}

  void flag(std::string_view words, bool is_wanted = true) {
    if (is_wanted) text_ += fmt::format(" {}", words);
  }
  void number(std::string_view name, double value) { flag(fmt::format("{} {:.0f}", name, value)); }
  /// Left out if it is 1, as it is by default.
  void size(std::string_view name, double value) {
    if (value > 1) number(name, value);
  }
  void note(std::string_view words, bool is_wanted = true) {
    if (is_wanted) notes_.emplace_back(words);
  }
  std::string finish() const {
    return notes_.empty() ? text_ : text_ + "  # " + join(notes_, "; ");
  }

 private:
  std::string text_;
  std::vector<std::string> notes_;
};

/// What every server's flags are made from.
struct ServerSettings {
  const ServingRequest& request;
  const Layout& layout;
  double max_requests;  // of one copy of the attention
  bool quantises;       // to fp8, as it loads
  bool has_fp8_cache;
};

Line vllm_line(const ServerSettings& settings) {
  const auto& [request, layout, max_requests, quantises, has_fp8_cache] = settings;
  Line line("vllm serve MODEL");
  line.size("--tensor-parallel-size", layout.tensor);
  line.size("--pipeline-parallel-size", layout.pipeline);
  line.size("--data-parallel-size", layout.replicas());
  line.flag("--enable-expert-parallel", layout.expert > 1);
  line.flag("--quantization fp8", quantises);
  line.flag("--kv-cache-dtype fp8", has_fp8_cache);
  line.number("--max-num-seqs", max_requests);
  line.number("--max-num-batched-tokens", request.batch_tokens);
  line.flag("--gpu-memory-utilization 0.94 --max-model-len LONGEST");
  line.flag("--enable-prefix-caching", request.prefix_tokens > 0);
  line.flag(
      fmt::format(R"(--speculative-config '{{"model": "DRAFT", "num_speculative_tokens": {:g}}}')",
                  request.draft_tokens),
      request.draft_tokens > 0);
  line.flag(R"(--kv-transfer-config '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}')",
            request.prefills_apart);
  return line;
}

Line sglang_line(const ServerSettings& settings) {
  const auto& [request, layout, max_requests, quantises, has_fp8_cache] = settings;
  const double copies = layout.replicas();
  Line line("python -m sglang.launch_server --model-path MODEL");
  line.size("--tp-size", layout.tensor * copies);
  line.size("--pp-size", layout.pipeline);
  line.size("--ep-size", layout.expert);
  line.size("--enable-dp-attention --dp-size", copies);
  line.flag("--quantization fp8", quantises);
  line.flag("--kv-cache-dtype fp8_e4m3", has_fp8_cache);
  line.number("--max-running-requests", max_requests * copies);
  line.number("--chunked-prefill-size", request.batch_tokens * copies);
  if (request.draft_tokens > 0) {
    line.flag(request.draft_model ? "--speculative-algorithm STANDALONE"
                                  : "--speculative-algorithm EAGLE");
    line.number("--speculative-draft-model-path DRAFT --speculative-num-steps",
                request.draft_tokens);
    line.number("--speculative-eagle-topk 1 --speculative-num-draft-tokens",
                request.draft_tokens + 1);
  }
  line.flag("--disaggregation-mode ROLE", request.prefills_apart);
  line.note("ROLE is prefill or decode", request.prefills_apart);
  return line;
}

Line trtllm_line(const ServerSettings& settings) {
  const auto& [request, layout, max_requests, quantises, has_fp8_cache] = settings;
  Line line("trtllm-serve MODEL");
  line.size("--tp_size", layout.tensor * layout.replicas());
  line.size("--pp_size", layout.pipeline);
  line.size("--ep_size", layout.expert);
  line.number("--max_batch_size", max_requests);
  line.number("--max_num_tokens", request.batch_tokens);
  line.note("set enable_attention_dp", layout.replicas() > 1);
  line.note("set enable_chunked_prefill", request.input_tokens > request.batch_tokens);
  line.note("set kv_cache_config.dtype to fp8", has_fp8_cache);
  line.note(fmt::format("set speculative_config.max_draft_len to {:g}", request.draft_tokens),
            request.draft_tokens > 0);
  line.note("join the servers with trtllm-serve disaggregated", request.prefills_apart);
  return line;
}

void add_megatron(const TrainingRequest& request, const TrainingLayout& layout, Line& line) {
  line.flag("pretrain_gpt.py");
  line.number("--seq-length", request.length);
  line.number("--global-batch-size", request.batch);
  line.number("--micro-batch-size", layout.microbatch);
  line.size("--sequence-parallel --tp-comm-overlap --tensor-model-parallel-size", layout.tensor);
  line.size("--pipeline-model-parallel-size", layout.pipeline);
  line.size("--num-virtual-stages-per-pipeline-rank", layout.chunks);
  line.size("--context-parallel-size", layout.context);
  line.size("--moe-grouped-gemm --expert-model-parallel-size", layout.expert);
  if (layout.expert > 1 && layout.tensor > 1)
    line.number("--expert-tensor-parallel-size", std::max(1.0, layout.tensor / layout.expert));
  line.flag(request.dtype == Dtype::kFp16 ? "--fp16" : "--bf16 --grad-reduce-in-bf16");
  line.flag("--fp8-format hybrid", request.dtype == Dtype::kFp8);
  line.flag("--fp4-format e2m1", request.dtype == Dtype::kFp4);
  line.flag("--overlap-grad-reduce", layout.peers() > 1);
  line.flag("--use-distributed-optimizer --overlap-param-gather", layout.zero > 0);
  line.flag(fmt::format("--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads{}",
                        layout.zero == 3 ? "_params" : ""),
            layout.zero >= 2);
  if (layout.zero > 0)
    line.size("--num-distributed-optimizer-instances", layout.peers() / layout.shard_gpus);
  line.flag(fmt::format("--recompute-granularity selective --recompute-modules layernorm{}",
                        request.model.experts > 1 ? " moe_act" : ""),
            layout.recompute == Recomputation::kSelective);
  if (layout.recompute == Recomputation::kLayers)
    line.number("--recompute-granularity full --recompute-method block --recompute-num-layers",
                layout.recomputed_share *
                    std::ceil(request.model.layers / layout.pipeline / layout.chunks));
  line.note("the stages are uneven, so give --pipeline-model-parallel-layout",
            std::fmod(request.model.layers, layout.pipeline * layout.chunks) != 0);
}

void add_torchtitan(const TrainingRequest& request, const TrainingLayout& layout, Line& line) {
  const double shards = std::max(1.0, layout.shard_gpus / layout.context);
  const bool has_stages = layout.pipeline > 1;
  line.flag("-m torchtitan.train");
  line.number("--training.seq_len", request.length);
  line.number("--training.global_batch_size", request.batch);
  line.number("--training.local_batch_size",
              has_stages ? request.batch / layout.replicas() : layout.microbatch);
  line.number("--parallelism.data_parallel_shard_degree", shards);
  line.size("--parallelism.data_parallel_replicate_degree", layout.replicas() / shards);
  line.size("--parallelism.tensor_parallel_degree", layout.tensor);
  line.size("--parallelism.context_parallel_degree", layout.context);
  line.size("--parallelism.expert_parallel_degree", layout.expert);
  line.size("--parallelism.pipeline_parallel_degree", layout.pipeline);
  if (has_stages) {
    line.number("--parallelism.pipeline_parallel_microbatch_size", layout.microbatch);
    line.flag(layout.chunks > 1 ? "--parallelism.pipeline_parallel_schedule Interleaved1F1B"
                                : "--parallelism.pipeline_parallel_schedule 1F1B");
    line.note(fmt::format("{:g} chunks on each GPU", layout.chunks), layout.chunks > 2);
  }
  line.flag("--parallelism.fsdp_reshard_after_forward never", layout.zero == 2);
  line.flag(fmt::format(
      "--activation_checkpoint.mode {}",
      layout.recompute == Recomputation::kLayers ? "full" : recomputation_name(layout.recompute)));
  line.flag("--compile.enable", request.compiles);
  line.flag("--training.dtype bfloat16", !request.has_fp32_state);
  line.note(fmt::format("add the converter for {}", dtype_name(request.dtype)),
            element_bytes(request.dtype) < 2);
}

void add_nanotron(const TrainingLayout& layout, Line& line) {
  line.flag("run_train.py --config-file CONFIG");
  line.note(fmt::format(
      "in it, dp: {:g}, tp: {:g}, pp: {:g}, tp_mode: REDUCE_SCATTER, recompute_layer: "
      "{}, zero_stage: {:g}, micro_batch_size: {:g}, batch_accumulation_per_replica: {:g}",
      layout.replicas(), layout.tensor, layout.pipeline, layout.recompute == Recomputation::kLayers,
      layout.zero, layout.microbatch, layout.microbatches));
}

void add_fsdp(const TrainingRequest& request, const TrainingLayout& layout, Line& line) {
  line.flag("train.py");
  line.note(layout.zero == 0   ? "DistributedDataParallel(model)"
            : layout.zero == 1 ? "DistributedDataParallel(model), with ZeroRedundancyOptimizer"
                               : fmt::format("fully_shard(layer, reshard_after_forward={})",
                                             layout.zero == 3 ? "True" : "False"),
            layout.gpus > 1);
  line.note(fmt::format("on a mesh of {:g} x {:g}", layout.peers() / layout.shard_gpus,
                        layout.shard_gpus),
            layout.zero > 0 && layout.shard_gpus < layout.peers());
  line.note(fmt::format("{:g} samples at once, accumulated {:g} times", layout.microbatch,
                        layout.microbatches));
  line.note("checkpoint each layer", layout.recompute == Recomputation::kLayers);
  line.note("checkpoint selectively", layout.recompute == Recomputation::kSelective);
  line.note("compile each layer", request.compiles);
}

}  // namespace

std::string launch_line(const ServingRequest& request, const Precision& precision,
                        const Layout& layout, const Replica& replica) {
  const Dtype weights = precision.quantisation.expert_weights;
  const bool is_other =
      element_bytes(weights) < 2 && weights != request.model.quantisation.expert_weights;
  const Engine engine = request.engine();
  const ServerSettings settings{request, layout,
                                std::ceil(replica.max_requests() / layout.replicas()),
                                is_other && weights == Dtype::kFp8 && engine != Engine::kTrtllm,
                                replica.kv_dtype() == Dtype::kFp8};
  Line line = engine == Engine::kVllm     ? vllm_line(settings)
              : engine == Engine::kSglang ? sglang_line(settings)
                                          : trtllm_line(settings);
  line.note("MODEL is a checkpoint in " + precision.name, is_other && !settings.quantises);
  return line.finish();
}

std::string launch_line(const TrainingRequest& request, const TrainingLayout& layout,
                        const Cluster& cluster) {
  // A rack of linked GPUs is still many hosts, of four each.
  const double on_host =
      std::min(layout.gpus, cluster.gpus_per_node > 16 ? 4 : cluster.gpus_per_node);
  Line line("torchrun");
  line.size("--nnodes", std::ceil(layout.gpus / on_host));
  line.number("--nproc-per-node", on_host);
  switch (request.engine()) {
    case Engine::kMegatron: add_megatron(request, layout, line); break;
    case Engine::kTorchtitan: add_torchtitan(request, layout, line); break;
    case Engine::kNanotron: add_nanotron(layout, line); break;
    default: add_fsdp(request, layout, line);
  }
  line.note(fmt::format("LoraConfig(r={:g}, target_modules=\"all-linear\")", request.lora_rank),
            request.lora_rank > 0);
  return line.finish();
}

}  // namespace ridgeline
