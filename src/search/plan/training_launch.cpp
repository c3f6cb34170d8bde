#include <cmath>

#include "machine/hardware/rates.h"
#include "search/plan/launch.h"
#include "search/plan/launch_line.h"

namespace ridgeline {
namespace {

/// Megatron's string for uneven stages, as "Et*4|t*4|t*3L".
std::string pipeline_layout(double layers, const Layout& layout, double last_stage_layers) {
  const double last = std::floor(last_stage_layers / layout.chunks);
  std::string text = "E";
  double left = layers - last;
  for (auto parts = static_cast<int>(layout.pipeline * layout.chunks) - 1; parts > 0; --parts) {
    const double own = std::floor(left / parts);
    text += fmt::format("t*{:g}|", own);
    left -= own;
  }
  return text + fmt::format("t*{:g}L", last);
}

class TrainerLaunch {
 public:
  TrainerLaunch(const TrainingRequest& request, const Platform& platform,
                const TrainingLayout& layout, double last_stage_layers)
      : request_(request),
        layout_(layout),
        gpu_(*platform.machine.gpu),
        on_host_(gpus_of_host(platform.cluster, layout.gpus)),
        last_stage_layers_(last_stage_layers) {}

  LaunchLine line() && {
    const double nodes = std::ceil(layout_.gpus / on_host_);
    line_.flag("torchrun");
    line_.size("--nnodes", nodes);
    line_.number("--nproc-per-node", std::ceil(layout_.gpus / nodes));
    line_.flag("--node-rank RANK --master-addr HOST --master-port 29500", nodes > 1);
    line_.note(kOnEachNode, nodes > 1);
    // torchrun would leave each rank one thread for the update.
    line_.variable("OMP_NUM_THREADS=CORES", request_.offload != Offload::kNothing);
    line_.note("CORES is each GPU's share of the host's", request_.offload != Offload::kNothing);
    switch (request_.engine()) {
      case Engine::kMegatron: megatron(); break;
      case Engine::kTorchtitan: torchtitan(); break;
      case Engine::kNanotron: nanotron(); break;
      case Engine::kDeepspeed: deepspeed(); break;
      default: fsdp();
    }
    return std::move(line_);
  }

 private:
  bool recomputes(Recomputation what) const { return layout_.recompute == what; }
  bool is_fp16() const { return request_.dtype == Dtype::kFp16; }
  bool is_even() const {
    return std::fmod(request_.model.layers, layout_.pipeline * layout_.chunks) == 0;
  }

  void megatron() {
    line_.flag("pretrain_gpt.py MODEL_AND_DATA_FLAGS");
    line_.number("--seq-length", request_.length);
    line_.number("--global-batch-size", request_.batch);
    line_.number("--micro-batch-size", layout_.microbatch);
    megatron_splits();
    line_.flag(is_fp16() ? "--fp16" : "--bf16 --grad-reduce-in-bf16");
    line_.flag("--fp8-format hybrid --fp8-recipe tensorwise", request_.dtype == Dtype::kFp8);
    line_.flag("--fp4-format e2m1", request_.dtype == Dtype::kFp4);
    megatron_state();
    line_.flag(fmt::format("--recompute-granularity selective --recompute-modules layernorm{}",
                           request_.model.experts > 1 ? " moe_act" : ""),
               recomputes(Recomputation::kSelective));
    if (recomputes(Recomputation::kLayers))
      line_.number("--recompute-granularity full --recompute-method block --recompute-num-layers",
                   layout_.recomputed_share *
                       std::ceil(request_.model.layers / layout_.pipeline / layout_.chunks));
  }

  void megatron_splits() {
    line_.size("--sequence-parallel --tp-comm-overlap --tensor-model-parallel-size",
               layout_.tensor);
    // Overlapping uses multicast, which takes an NVSwitch of Hopper's or later.
    const bool multicasts = compute_capability(gpu_) >= 9 && gpu_.link.starts_with("nvlink");
    line_.variable("UB_SKIPMC=1", layout_.tensor > 1 && !multicasts);
    line_.variable("CUDA_DEVICE_MAX_CONNECTIONS=1", layout_.tensor * layout_.context > 1 &&
                                                        layout_.zero < 2 &&
                                                        compute_capability(gpu_) < 10);
    line_.size("--pipeline-model-parallel-size", layout_.pipeline);
    if (is_even()) {
      line_.size("--num-virtual-stages-per-pipeline-rank", layout_.chunks);
    } else {
      line_.flag("--pipeline-model-parallel-layout " +
                 shell_quoted(pipeline_layout(request_.model.layers, layout_, last_stage_layers_)));
    }
    line_.size("--context-parallel-size", layout_.context);
    line_.flag("--moe-grouped-gemm --moe-token-dispatcher-type alltoall",
               request_.model.experts > 1);
    line_.size("--expert-model-parallel-size", layout_.expert);
    if (layout_.expert > 1 && layout_.tensor > 1)
      line_.number("--expert-tensor-parallel-size", std::max(1.0, layout_.tensor / layout_.expert));
  }

  void megatron_state() {
    line_.flag("--overlap-grad-reduce", layout_.peers() > 1);
    line_.flag("--use-distributed-optimizer", layout_.zero > 0);
    line_.flag("--overlap-param-gather", layout_.zero > 0 && layout_.peers() > 1);
    line_.flag(fmt::format("--use-megatron-fsdp --ckpt-format fsdp_dtensor "
                           "--data-parallel-sharding-strategy optim_grads{}",
                           layout_.zero == 3 ? "_params" : ""),
               layout_.zero >= 2);
    if (layout_.zero > 0)
      line_.size("--num-distributed-optimizer-instances", layout_.peers() / layout_.shard_gpus);
    if (!needs_precision_aware_optimizer(request_)) return;
    line_.flag("--use-precision-aware-optimizer");
    if (request_.offload != Offload::kNothing)
      return line_.flag("--optimizer-cpu-offload --optimizer-offload-fraction 1");
    line_.flag("--main-grads-dtype bf16", !is_fp16());
    line_.flag(fmt::format("--exp-avg-dtype {0} --exp-avg-sq-dtype {0}",
                           request_.has_8_bit_moments ? "fp8" : "bf16"));
  }

  void torchtitan() {
    const double shards = layout_.shard_gpus / layout_.context;
    const bool has_stages = layout_.pipeline > 1;
    line_.flag("-m torchtitan.train --job.config_file CONFIG");
    line_.number("--training.seq_len", request_.length);
    line_.number("--training.global_batch_size", request_.batch);
    line_.number("--training.local_batch_size",
                 has_stages ? request_.batch / layout_.replicas() : layout_.microbatch);
    // Its configs have degrees of their own, so even those of 1 are given.
    for (const auto& [name, degree] : {std::pair{"data_parallel_shard", shards},
                                       {"data_parallel_replicate", layout_.replicas() / shards},
                                       {"tensor_parallel", layout_.tensor},
                                       {"context_parallel", layout_.context},
                                       {"pipeline_parallel", layout_.pipeline}})
      line_.number(fmt::format("--parallelism.{}_degree", name), degree);
    if (request_.model.experts > 1)
      line_.number(
          "--parallelism.expert_tensor_parallel_degree 1 --parallelism.expert_parallel_degree",
          layout_.expert);
    if (has_stages) torchtitan_stages();
    line_.flag("--parallelism.fsdp_reshard_after_forward never", layout_.zero == 2);
    line_.flag(recomputes(Recomputation::kLayers) ? "--activation_checkpoint.mode full"
               : recomputes(Recomputation::kNothing)
                   ? "--activation_checkpoint.mode none"
                   : "--activation_checkpoint.mode selective "
                     "--activation_checkpoint.selective_ac_option op");
    line_.flag(request_.compiles ? "--compile.enable" : "--compile.no-enable");
    line_.flag("--training.dtype bfloat16", !request_.has_fp32_state);
    line_.flag("--training.enable_cpu_offload", request_.offload != Offload::kNothing);
    line_.flag("--model.converters quantize.linear.float8", request_.dtype == Dtype::kFp8);
  }

  void torchtitan_stages() {
    line_.number("--parallelism.pipeline_parallel_microbatch_size", layout_.microbatch);
    line_.flag(layout_.chunks > 1 ? "--parallelism.pipeline_parallel_schedule Interleaved1F1B"
                                  : "--parallelism.pipeline_parallel_schedule 1F1B");
    if (!is_even()) return;
    line_.number(
        "--parallelism.pipeline_parallel_first_stage_less_layers 0 "
        "--parallelism.pipeline_parallel_last_stage_less_layers 0 "
        "--parallelism.pipeline_parallel_layers_per_stage",
        request_.model.layers / layout_.pipeline / layout_.chunks);
  }

  void nanotron() {
    line_.file("run_train.py --config-file", "nanotron.yaml");
    line_.note("merge these keys into the model's own config");
    line_.setting(
        fmt::format("parallelism: {{dp: {:g}, tp: {:g}, pp: {:g}, context_parallel_size: {:g}, "
                    "expert_parallel_size: {:g}, pp_engine: 1f1b, tp_mode: REDUCE_SCATTER, "
                    "recompute_layer: {}}}",
                    layout_.replicas(), layout_.tensor, layout_.pipeline, layout_.context,
                    layout_.expert, recomputes(Recomputation::kLayers)));
    line_.setting(fmt::format("model: {{dtype: {}}}", is_fp16() ? "float16" : "bfloat16"));
    line_.setting(fmt::format("optimizer: {{zero_stage: {:g}, accumulate_grad_in_fp32: {}}}",
                              layout_.zero, request_.has_fp32_state));
    line_.setting(
        fmt::format("tokens: {{sequence_length: {:.0f}, micro_batch_size: {:.0f}, "
                    "batch_accumulation_per_replica: {:.0f}}}",
                    request_.length, layout_.microbatch, layout_.microbatches));
  }

  void deepspeed() {
    line_.file("train.py --deepspeed", "deepspeed.json");
    const auto member = [&](const std::string& text, bool is_wanted = true) {
      line_.setting("  " + text + ",", is_wanted);
    };
    line_.setting("{");
    member(fmt::format(R"("train_micro_batch_size_per_gpu": {:.0f})", layout_.microbatch));
    member(fmt::format(R"("gradient_accumulation_steps": {:.0f})", layout_.microbatches));
    member(fmt::format(
        R"("{}": {{"enabled": true{}}})", is_fp16() ? "fp16" : "bf16",
        request_.has_fp32_state
            ? ""
            : R"(, "bf16_master_weights_and_grads": true, "bf16_optimizer_states": true)"));
    member(R"("zero_allow_untested_optimizer": true)", request_.has_8_bit_moments);
    line_.setting(R"(  "zero_optimization": {)");
    const auto bucket = [&](std::string_view name, bool is_wanted) {
      member(fmt::format(R"(  "{}": {:.0f})", name, kDeepspeedBucket), is_wanted);
    };
    bucket("reduce_bucket_size", true);
    bucket("allgather_bucket_size", layout_.zero < 3);
    for (const char* name :
         {"sub_group_size", "stage3_max_live_parameters", "stage3_max_reuse_distance"})
      bucket(name, layout_.zero == 3);
    member(R"(  "offload_optimizer": {"device": "cpu", "pin_memory": true})",
           request_.offload != Offload::kNothing);
    member(R"(  "offload_param": {"device": "cpu", "pin_memory": true})",
           request_.offload == Offload::kAll);
    member(R"(  "overlap_comm": true)");
    line_.setting(fmt::format(R"(    "stage": {:g})", layout_.zero));
    line_.setting("  }");
    line_.setting("}");
    line_.note("bitsandbytes.optim.AdamW8bit", request_.has_8_bit_moments);
    line_.note("deepspeed.ops.adam.DeepSpeedCPUAdam", request_.offload != Offload::kNothing);
    own_model();
  }

  void fsdp() {
    line_.flag("train.py");
    const std::string_view type = is_fp16() ? "torch.float16" : "torch.bfloat16";
    const bool shards = layout_.zero >= 2;
    line_.note(fmt::format("model.to({})", type), !request_.has_fp32_state);
    line_.note(fmt::format("torch.autocast(\"cuda\", {})", type),
               !shards && request_.has_fp32_state);
    line_.note(fmt::format("DistributedDataParallel(model, gradient_as_bucket_view=True), with "
                           "{}_compress_hook",
                           is_fp16() ? "fp16" : "bf16"),
               !shards && layout_.gpus > 1);
    line_.note("ZeroRedundancyOptimizer", layout_.zero == 1);
    line_.note(
        fmt::format("fully_shard(layer, reshard_after_forward={}, "
                    "mp_policy=MixedPrecisionPolicy(param_dtype={}){})",
                    layout_.zero == 3 ? "True" : "False", type,
                    request_.offload == Offload::kAll ? ", offload_policy=CPUOffloadPolicy()" : ""),
        shards);
    line_.note(fmt::format("on a mesh of {:g} x {:g}", layout_.peers() / layout_.shard_gpus,
                           layout_.shard_gpus),
               layout_.zero > 0 && layout_.shard_gpus < layout_.peers());
    line_.note("the tensor, context, expert and pipeline splits are yours to write",
               layout_.replicas() < layout_.gpus || layout_.expert > 1);
    line_.note(fmt::format("a batch of {:g} on each GPU", layout_.microbatch));
    line_.note(fmt::format("accumulate {:g} of them", layout_.microbatches),
               layout_.microbatches > 1);
    line_.note(request_.has_8_bit_moments ? "torchao.optim.AdamW8bit" : "AdamW(fused=True)");
    line_.note(
        fmt::format("convert the linear layers to {} with torchao", dtype_name(request_.dtype)),
        element_bytes(request_.dtype) < 2);
    own_model();
  }

  /// What a script of the user's own must do to its model.
  void own_model() {
    line_.note("checkpoint each layer", recomputes(Recomputation::kLayers));
    line_.note("checkpoint selectively", recomputes(Recomputation::kSelective));
    line_.note("compile each layer", request_.compiles);
    line_.note(fmt::format("LoraConfig(r={:g}, target_modules=\"all-linear\")", request_.lora_rank),
               request_.lora_rank > 0);
    const WeightFormat& frozen = request_.model.quantisation.main;
    if (frozen) line_.note(fmt::format("load the weights in {}", dtype_name(frozen.dtype)));
  }

  const TrainingRequest& request_;
  const TrainingLayout& layout_;
  const Gpu& gpu_;
  double on_host_;
  double last_stage_layers_;
  LaunchLine line_;
};

}  // namespace

void write_launch(const TrainingRequest& request, const Platform& platform,
                  const TrainingLayout& layout, double last_stage_layers, PlanCase& found) {
  TrainerLaunch(request, platform, layout, last_stage_layers).line().write(request.engine(), found);
}

}  // namespace ridgeline
