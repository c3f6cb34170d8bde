// `estimate transformer` is a plan whose layout is given.

#include <cmath>

#include "frontends/config/transformer_job.h"
#include "job/basis.h"
#include "job/memory/fit.h"
#include "predict/parallel/scale_out.h"
#include "search/plan/case_reader.h"
#include "search/plan/ranking.h"
#include "search/plan/replica.h"
#include "search/plan/training_step.h"

namespace ridgeline {
namespace {

using Mode = TransformerStep::Mode;

constexpr double kMaxLayers = 1000;

Mode mode_in(const CaseReader& given) {
  return static_cast<Mode>(given.choice("mode", {"train", "forward", "prefill", "decode"}));
}

/// A new width keeps the model's proportions, unless they are given too.
Transformer model_of(const CaseReader& given) {
  const bool is_spelt_out = given.maybe("layers") && given.maybe("hidden") && given.maybe("heads");
  if (given.text("model").empty() && !is_spelt_out)
    throw Error(
        "the model is missing. Give --model, with its config.json or a name such as llama3-8b.");
  Transformer model =
      given.model(given.text("model").empty() ? "gpt2" : std::string(given.text("model")),
                  mode_in(given) >= Mode::kPrefill);
  const double widening = given.maybe("hidden").value_or(model.hidden) / model.hidden;
  const double heads =
      given.maybe("heads").value_or(std::max(1.0, std::round(model.heads * widening)));
  model.kv_heads = given.kv_heads(heads).value_or(
      std::max(1.0, std::round(model.kv_heads * heads / model.heads)));
  model.head_size =
      given.maybe("head_dim").value_or(std::ceil(model.head_size * model.heads * widening / heads));
  model.ffn = given.maybe("ffn").value_or(std::round(model.ffn * widening));
  model.expert_ffn = given.maybe("ffn").value_or(std::round(model.expert_ffn * widening));
  model.shared_ffn = std::round(model.shared_ffn * widening);
  for (Transformer::Layer& layer : model.pattern) {
    layer.ffn = given.maybe("ffn").value_or(std::round(layer.ffn * widening));
    layer.heads = std::ceil(layer.heads * heads / model.heads);
    layer.kv_heads =
        given.kv_heads(heads).value_or(std::ceil(layer.kv_heads * heads / model.heads));
    layer.head_size = given.maybe("head_dim").value_or(layer.head_size);
  }
  if (model.latent.kv_rank == 0 && given.maybe("head_dim")) model.value_size = 0;
  model.layers = given.maybe("layers").value_or(model.layers);
  model.vocabulary = given.maybe("vocab").value_or(model.vocabulary);
  model.hidden = std::round(model.hidden * widening);
  model.heads = heads;
  if (model.layers > kMaxLayers)
    throw Error(fmt::format("a model may have up to {} layers.", kMaxLayers));
  return model;
}

/// Unless told otherwise, several GPUs split a served model's tensors, and replicate one that
/// trains.
TrainingLayout layout_in(const CaseReader& given, Mode mode, const Transformer& model) {
  const double stages = given.maybe("pipeline_parallel").value_or(1);
  const double ways =
      given.maybe("tensor_parallel")
          .value_or(mode >= Mode::kPrefill ? given.maybe("gpus").value_or(stages) / stages : 1);
  TrainingLayout layout{layout_of(given.maybe("gpus").value_or(ways * stages), ways, stages)};
  const double batch = given.maybe("batch").value_or(layout.replicas());
  if (batch < layout.replicas())
    throw Error(
        fmt::format("a 'batch' of {:.0f} cannot be shared among {:.0f} replicas. It counts the "
                    "samples on all GPUs, so give at least as many.",
                    batch, layout.replicas()));
  const double own_batch = std::ceil(batch / layout.replicas());
  if (given.maybe("microbatch") > own_batch)
    throw Error(
        fmt::format("the 'microbatch' is larger than a replica's share of the batch, which is "
                    "{:.0f}. Give a larger batch.",
                    own_batch));
  layout.cut_batch(batch, given.maybe("microbatch").value_or(own_batch));
  if (stages > 1) layout.chunks = given.maybe("chunks").value_or(1);
  if (stages * layout.chunks > model.layers)
    throw Error(fmt::format(
        "{:.0f} layers cannot be cut into {:.0f} parts for a pipeline. Give fewer stages{}.",
        model.layers, stages * layout.chunks, layout.chunks > 1 ? " or chunks" : ""));
  check_heads(model, ways);
  if (given.choice("sharded", {"no", "yes"}) == 1 && mode == Mode::kTrain) layout.shard_fully();
  return layout;
}

bool fuses_attention(const CaseReader& given) {
  return given.choice("attention", {"fused", "eager"}) == 0;
}
bool uses_graphs(const CaseReader& given) {
  return given.choice("launch", {"eager", "graphs"}) == 1;
}

/// Whether it is run op by op, and by none of `plan`'s engines.
bool is_plain_pytorch(const CaseReader& given, Mode mode) {
  if (mode == Mode::kTrain) return false;
  if (mode == Mode::kForward) return given.choice("engine", {"pytorch"}) == 0;
  if (!given.text("engine").empty())
    return given.choice("engine", {"pytorch", "vllm", "sglang", "trtllm"}) == 0;
  return !fuses_attention(given) || (!given.text("launch").empty() && !uses_graphs(given));
}

struct PricedStep {
  double ms = 0;
  MemoryUse memory;
  std::optional<Power> power;
  std::optional<Range> range;  // if it is not a plan's
};

PricedStep train(const CaseReader& given, TrainingRequest request, TrainingLayout layout,
                 const Platform& platform) {
  request.model.quantisation = {};
  request.dtype = given.dtype("dtype");
  request.compiles = platform.engine == Engine::kTorchtitan;
  request.fuses_attention = fuses_attention(given);
  // Fused attention keeps no scores, and so has none to recompute.
  using enum Recomputation;
  layout.recompute =
      std::array{kNothing, kSelective, request.fuses_attention ? kNothing : kSelective,
                 kLayers}[given.choice("recompute", {"none", "selective", "attention", "layers"})];
  TrainingSteps steps(request, platform);
  const TrainingSteps::Step step = steps.step(layout);
  return {step.total_ms(), steps.memory(layout), step.power};
}

PricedStep serve(const CaseReader& given, const Transformer& model, const TransformerStep& step,
                 Layout layout, const Platform& platform) {
  ServingRequest request{{.model = model}};
  request.input_tokens = step.length;
  if (step.kv_dtype != Dtype::kUnknown) request.kv_dtype = step.kv_dtype;
  const Precision precision = given.text("dtype").empty()
                                  ? own_precision(model)
                                  : Precision{"", step.dtype, model.quantisation};
  layout.gpus /= layout.replicas();
  Replica replica(request, platform, precision, layout);
  const PassCost cost = step.mode == Mode::kDecode ? replica.pass_at(step.batch, 0)
                                                   : replica.pass_at(0, step.batch * step.length);
  std::optional<Power> active;
  if (cost.sm_mhz > 0) active = {.energy_j = cost.energy_j, .sm_mhz = cost.sm_mhz};
  return {cost.time_ms, replica.memory(step.batch * layout.microbatches),
          power_over(active, layout, cost.time_ms, platform.machine)};
}

PricedStep run_eagerly(const CaseReader& given, const Transformer& model,
                       const TransformerStep& step, const Layout& layout,
                       const Platform& platform) {
  Job job = eager_job_of(model, step, platform, uses_graphs(given));
  MemoryUse memory = memory_of(model, step);
  memory.kv_cache_mib *= layout.microbatches;
  memory = scale_out(job, model.layers, memory, layout, platform).value_or(memory);
  const Replay replay(job.program, job.machine);
  return {replay.step_ms(), memory, capped_power(replay, job.machine), replay.step_ms_range()};
}

}  // namespace

std::string why_unused_by_transformer(const Cells& cells, std::string_view column) {
  const CaseReader given(cells);
  const Mode mode = mode_in(given);
  if (is_one_of(column, {"recompute", "sharded"}) && mode != Mode::kTrain &&
      !is_one_of(lower_case(given.text(column)), {"none", "no"}))
    return "it is for training";
  if (column == "kv_dtype" && mode < Mode::kPrefill)
    return "only the modes prefill and decode have a cache";
  if (column == "chunks" && given.maybe("chunks") > 1 && !(given.maybe("pipeline_parallel") > 1))
    return "there is no pipeline, unless --pipeline-parallel gives one";
  if (is_one_of(column, {"attention", "launch"}) && lower_case(given.text(column)) == "eager" &&
      mode >= Mode::kPrefill && !is_plain_pytorch(given, mode))
    return "that engine has fused attention and graphs";
  return "";
}

Estimated estimate_transformer(const CaseReader& given, const Gpu& listed) {
  const Transformer model = model_of(given);
  const Mode mode = mode_in(given);
  const TrainingLayout layout = layout_in(given, mode, model);
  const bool is_plain = is_plain_pytorch(given, mode);
  Platform platform =
      given.platform(listed, is_plain ? Engine::kFsdp : given.engine(mode != Mode::kTrain));
  if (uses_graphs(given)) platform.host_scale = 0;
  const TransformerStep step{.mode = mode,
                             .batch = layout.microbatch,
                             .length = given.maybe("seq_len").value_or(1024),
                             .dtype = given.dtype("dtype"),
                             .fuses_attention = fuses_attention(given),
                             .is_fused = mode >= Mode::kPrefill || layout.tensor > 1,
                             .tensor_ways = layout.tensor,
                             .kv_dtype = given.text("kv_dtype").empty() || mode < Mode::kPrefill
                                             ? Dtype::kUnknown
                                             : given.dtype("kv_dtype")};
  const PricedStep priced = mode == Mode::kTrain
                                ? train(given, {{.model = model}, step.length}, layout, platform)
                            : is_plain ? run_eagerly(given, model, step, layout, platform)
                                       : serve(given, model, step, layout, platform);
  const Gpu& gpu = *platform.machine.gpu;
  const Range range = priced.range.value_or(range_about(priced.ms, platform, model));
  return {.time_us = 1e3 * priced.ms,
          .time_us_range = {1e3 * range.low, 1e3 * range.high},
          .basis = name_of(Basis::kModelled),
          .engine = is_plain ? "pytorch" : engine_name(platform.engine),
          .power = priced.power,
          .parameters = model.parameters(),
          .memory_gib = (priced.memory.total_mib() + priced.memory.fragmentation_mib) / 1024,
          .fits = fits(priced.memory, gpu),
          .warnings = model.warnings};
}

}  // namespace ridgeline
