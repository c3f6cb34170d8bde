#include <cmath>

#include "base/numbers.h"
#include "frontends/config/transformer_job.h"
#include "job/basis.h"
#include "job/memory/fit.h"
#include "job/memory/memory_model.h"
#include "machine/cost/constants.h"
#include "machine/simulator/replay.h"
#include "predict/parallel/placement.h"
#include "ridgeline/error.h"
#include "search/plan/estimate_case.h"

namespace ridgeline {
namespace {

using Mode = TransformerStep::Mode;

constexpr double kMaxLayers = 1000;

Mode mode_in(const Case& given) {
  return static_cast<Mode>(given.choice("mode", {"train", "forward", "prefill", "decode"}));
}

/// A new width keeps the model's proportions, unless they are given too.
Transformer model_of(const Case& given) {
  const bool is_spelt_out = given.maybe("layers") && given.maybe("hidden") && given.maybe("heads");
  if (given.text("model").empty() && !is_spelt_out)
    throw Error(
        "the model is missing. Give --model, with its config.json or a name such as llama3-8b.");
  Transformer model =
      read_transformer(given.text("model").empty() ? "gpt2" : std::string(given.text("model")));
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
Layout layout_in(const Case& given, Mode mode, const Gpu& gpu) {
  const double stages = given.maybe("pipeline_parallel").value_or(1);
  const double ways =
      given.maybe("tensor_parallel")
          .value_or(mode >= Mode::kPrefill ? given.maybe("gpus").value_or(stages) / stages : 1);
  Layout layout = layout_of(given.maybe("gpus").value_or(ways * stages), ways, stages);
  const double batch = given.maybe("batch").value_or(layout.sizes[Layout::kData]);
  if (batch < layout.sizes[Layout::kData])
    throw Error(
        fmt::format("a 'batch' of {:.0f} cannot be shared among {:.0f} replicas. It counts the "
                    "samples on all GPUs, so give at least as many.",
                    batch, layout.sizes[Layout::kData]));
  const double own_batch = std::ceil(batch / layout.sizes[Layout::kData]);
  if (given.maybe("microbatch") > own_batch)
    throw Error(
        fmt::format("the 'microbatch' is larger than a replica's share of the batch, which is "
                    "{:.0f}. Give a larger batch.",
                    own_batch));
  layout.microbatches = std::ceil(own_batch / given.maybe("microbatch").value_or(own_batch));
  layout.chunks = given.maybe("chunks").value_or(1);
  layout.is_sharded = given.choice("sharded", {"no", "yes"}) == 1 && mode == Mode::kTrain;
  layout.cluster = read_cluster(std::string(given.text("cluster")), usual_cluster(gpu));
  layout.cluster.network_gb_s = given.maybe("network_gb_s").value_or(layout.cluster.network_gb_s);
  return layout;
}

void check_split(const Transformer& model, const Layout& layout) {
  const double stages = layout.sizes[Layout::kPipeline];
  if (const double parts = stages * layout.chunks; stages > 1 && parts > model.layers)
    throw Error(fmt::format(
        "{:.0f} layers cannot be cut into {:.0f} parts for a pipeline. Give fewer stages{}.",
        model.layers, parts, layout.chunks > 1 ? " or chunks" : ""));
  if (const double ways = layout.sizes[Layout::kTensor]; ways > model.heads)
    throw Error(fmt::format(
        "{:.0f} heads cannot be split over {:.0f} GPUs. Give a smaller 'tensor_parallel'.",
        model.heads, ways));
}

}  // namespace

std::string why_unused_by_transformer(const Cells& cells, std::string_view column) {
  const Case given(cells);
  const Mode mode = mode_in(given);
  if (is_one_of(column, {"recompute", "sharded"}) && mode != Mode::kTrain &&
      !is_one_of(lower_case(given.text(column)), {"none", "no"}))
    return "it is for training";
  if (column == "kv_dtype" && mode < Mode::kPrefill)
    return "only the modes prefill and decode have a cache";
  if (column == "chunks" && given.maybe("chunks") > 1 && !(given.maybe("pipeline_parallel") > 1))
    return "there is no pipeline, unless --pipeline-parallel gives one";
  return "";
}

Estimated estimate_transformer(const Cells& cells, Machine machine) {
  const Case given(cells);
  const Transformer model = model_of(given);
  const Mode mode = mode_in(given);
  const Layout layout = layout_in(given, mode, *machine.gpu);
  check_split(model, layout);
  const auto recompute = static_cast<TransformerStep::Recompute>(
      given.choice("recompute", {"none", "attention", "layers"}));
  const TransformerStep step{
      .mode = mode,
      .batch = std::ceil(given.maybe("batch").value_or(1) / layout.sizes[Layout::kData] /
                         layout.microbatches),
      .length = given.maybe("seq_len").value_or(1024),
      .dtype = given.dtype("dtype"),
      .fuses_attention = given.choice("attention", {"fused", "eager"}) == 0,
      .is_fused = mode >= Mode::kPrefill || layout.sizes[Layout::kTensor] > 1,
      .tensor_ways = layout.sizes[Layout::kTensor],
      .recompute = recompute,
      .splits_sequence =
          recompute == TransformerStep::Recompute::kAttention && mode == Mode::kTrain,
      .kv_dtype = given.text("kv_dtype").empty() || mode < Mode::kPrefill
                      ? Dtype::kUnknown
                      : given.dtype("kv_dtype")};
  machine.clock_policy = {given.maybe("power_limit"), given.maybe("clock")};
  if (machine.clock_policy.clock_mhz || machine.clock_policy.power_limit_w)
    check_policy(machine.clock_policy, *machine.gpu);
  Job job = job_of(model, step, machine, given.choice("launch", {"eager", "graphs"}) == 1);
  place_on_gpus(job, layout);
  const Replay replay(job.program, machine);
  if (const std::optional<Power> power = replay.power())
    check_cap_is_kept(machine.clock_policy, power->power_w);
  const Range range = replay.step_ms_range();
  const MemoryUse memory = on_one_gpu(use_of(memory_of(model, step)), layout);
  return {1e3 * replay.step_ms(),     {1e3 * range.low, 1e3 * range.high},
          name_of(basis_of(job)),     replay.power(),
          model.parameters(),         memory.total_mib() / 1024,
          fits(memory, *machine.gpu), model.warnings};
}

}  // namespace ridgeline
