#pragma once

#include "report/results/report_fields.h"
#include "ridgeline/results/plan.h"

namespace ridgeline {

template <typename List>
void list_placement(List& field, const PlanCase& of) {
  field("gpu", of.gpu);
  field("gpus", of.gpus, "in all");
  field("layout", of.layout, "in words");
  field("engine", of.engine);
  field("engine_version", of.engine_version, "that `launch` is written for");
  field("tensor_parallel", of.tensor_parallel);
  field("pipeline_parallel", of.pipeline_parallel);
  field("expert_parallel", of.expert_parallel);
  field("replicas", of.replicas, "servers, or the data-parallel size");
}

template <typename List>
void list_outcome(List& field, const PlanCase& of) {
  field("tokens_s_gpu", of.tokens_s_gpu, "trained on or output, in a second, for each GPU");
  field("power_w", of.power_w, "of one GPU");
  field("gpu_hours_per_million_tokens", of.gpu_hours_per_million_tokens);
  field("cost_per_hour", of.cost_per_hour, "of all GPUs, with `--price`");
  field("cost_per_million_tokens", of.cost_per_million_tokens);
  field("memory_gib", of.memory_gib, "on the fullest GPU, with what its allocator reserves");
  field("memory", of.memory);
  field("fits", of.fits);
  field("obstacle", or_null(of.obstacle), "the limit that it breaks");
  field("lost_because", or_null(of.lost_because), "why the first case is better");
  field("launch", of.launch, "the command, with words in capitals to fill in");
  field("launch_file", or_null(of.launch_file), "the name of a file of settings that it reads");
  field("launch_file_text", or_null(of.launch_file_text));
  field("basis", of.basis, "`validated` only if nothing is unchecked");
  field("unchecked", of.unchecked, "what it uses that no measurement has checked");
}

template <typename List>
void list_fields(List& field, const Percentiles& of) {
  field.of_type("Percentiles");
  field("p50_ms", of.p50_ms);
  field("p90_ms", of.p90_ms);
  field("p99_ms", of.p99_ms);
}

template <typename List>
void list_fields(List& field, const ServingCase& of) {
  field.of_type("ServingCase");
  if (!of.refused.empty()) return field("refused", of.refused);
  list_placement(field, of);
  field("prefill_gpus", of.prefill_gpus, "that only prefill, among `gpus`");
  field("weights", of.weights);
  field("kv_dtype", of.kv_dtype);
  field("tpot_ms", of.tpot_ms, "the mean time for each output token after the first");
  field("tpot_ms_range", of.tpot_ms_range);
  field("tpot", of.tpot, "over the requests");
  field("ttft_ms", of.ttft_ms, "the mean time to the first token");
  field("ttft_ms_range", of.ttft_ms_range);
  field("ttft", of.ttft);
  field("requests_per_s", of.requests_per_s, "on all replicas");
  field("running_requests", of.running_requests, "on one replica, on average");
  field("most_requests", of.most_requests, "that one replica's cache has room for");
  field("why_not_fewer", or_null(of.why_not_fewer), "the limit that one replica fewer breaks");
  list_outcome(field, of);
}

template <typename List>
void list_fields(List& field, const TrainingTime& of) {
  field.of_type("TrainingTime");
  field("compute_ms", of.compute_ms, "kernels, with recomputation and the optimizer");
  field("communication_ms", of.communication_ms, "exposed, with waiting for the slowest node");
  field("bubble_ms", of.bubble_ms, "a pipeline's filling, draining and uneven stages");
  field("host_ms", of.host_ms, "waiting for the host's launches, or for a full allocator");
}

template <typename List>
void list_fields(List& field, const TrainingCase& of) {
  field.of_type("TrainingCase");
  if (!of.refused.empty()) return field("refused", of.refused);
  list_placement(field, of);
  field("context_parallel", of.context_parallel);
  field("chunks", of.chunks);
  field("zero", of.zero);
  field("shard_gpus", of.shard_gpus, "that share one copy of the state");
  field("microbatch", of.microbatch, "samples");
  field("microbatches", of.microbatches, "of each replica in a step");
  field("recompute", of.recompute);
  field("recomputed_layers", of.recomputed_layers, "whole ones; Megatron may need only some");
  field("host_memory_gib", of.host_memory_gib, "that each host holds, with `--offload`");
  field("step_ms", of.step_ms);
  field("step_ms_range", of.step_ms_range);
  field("time", of.time, "its parts add up to the step");
  field("mfu", of.mfu, "the model's FLOPs, without recomputation, over the peak of `--dtype`");
  field("days", of.days, "with `--tokens`");
  field("cost", of.cost, "with `--tokens` and `--price`");
  list_outcome(field, of);
}

template <typename List, typename Case>
void list_fields(List& field, const Plan<Case>& of) {
  field.of_type(std::is_same_v<Case, ServingCase> ? "ServingPlan" : "TrainingPlan");
  field("schema", kSchema);
  field("model", of.model);
  field("parameters", of.parameters);
  field("goal", of.goal, "`cost`, `time`, or with no prices `gpu-hours`");
  field("tried", of.tried, "how many layouts were tried");
  field(
      "cases", of.cases,
      "best first: each GPU's best, and other layouts on the first's GPU. With `--table`, one for "
      "each row, with its cells as `given`; it may have only those and `refused`");
  field("ruled_out", of.ruled_out, "what breaks a limit, nearest first");
  field("impossible", or_null(of.impossible),
        "if there are no cases: the limit, and what is nearest");
  field("assumptions", of.assumptions);
  field("warnings", of.warnings);
}

}  // namespace ridgeline
