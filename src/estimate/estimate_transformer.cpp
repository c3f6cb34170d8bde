#include <cmath>

#include "base/numbers.h"
#include "cost/constants.h"
#include "estimate/estimate_case.h"
#include "frontends/config/transformer_job.h"
#include "job/basis.h"
#include "memory/fit.h"
#include "memory/memory_model.h"
#include "ridgeline/error.h"
#include "scenarios/placement.h"
#include "sim/replay.h"

namespace ridgeline {
namespace {

using Mode = TransformerStep::Mode;

constexpr double kMostLayers = 1000;

/// Spells out the words of `option` as cells of their own.
Cells with_options(Cells cells) {
  constexpr auto kPrefixes =
      std::to_array<std::pair<std::string_view, const char*>>({{"tp", "tensor_parallel"},
                                                               {"pp", "pipeline_parallel"},
                                                               {"dp", "data_parallel"},
                                                               {"micro", "microbatch"},
                                                               {"interleave", "chunks"}});
  const std::string option = cells["option"];
  for (const std::string_view word : split(option, ' ')) {
    const auto* known = std::find_if(kPrefixes.begin(), kPrefixes.end(),
                                     [&](auto& entry) { return word.starts_with(entry.first); });
    if (known != kPrefixes.end()) {
      cells[known->second] = without_prefix(word.substr(0, word.find('_')), known->first);
    } else if (is_one_of(word, {"recompute-full", "recompute-seqsel"})) {
      // These are Megatron's recipes from before fused attention.
      cells["recompute"] = word == "recompute-full" ? "layers" : "attention";
      cells.try_emplace("attention", "eager");
    } else if (!word.empty()) {
      throw Error(
          fmt::format("'{}' is not an option. They are tpN, ppN, dpN, microN, interleaveN, "
                      "recompute-full and recompute-seqsel.",
                      word));
    }
  }
  if (cells["mode"] == "decode_step") cells["mode"] = "decode";
  if (cells["config"].empty()) cells["config"] = cells["model"];
  return cells;
}

/// A new width keeps the model's proportions, unless they are given too.
Transformer model_of(const Case& given) {
  const bool is_spelt_out = given.maybe("layers") && given.maybe("hidden") &&
                            given.maybe("heads") && !contains(given.text("config"), ".json");
  if (given.text("config").empty() && !is_spelt_out)
    throw Error(
        "the model is missing. Give --model, with its config.json or a name such as llama3-8b.");
  const bool has_family =
      is_spelt_out && (given.text("config").empty() || !given.text("family").empty());
  Transformer model = read_transformer(!has_family ? std::string(given.text("config"))
                                       : given.text("family") == "llama" ? "llama2-7b"
                                       : given.text("family") == "bert"  ? "bert-large"
                                                                         : "gpt2");
  const double widening = given.maybe("hidden").value_or(model.hidden) / model.hidden;
  const double heads =
      given.maybe("heads").value_or(std::max(1.0, std::round(model.heads * widening)));
  model.kv_heads = given.maybe("kv_heads")
                       .value_or(std::max(1.0, std::round(model.kv_heads * heads / model.heads)));
  model.head_size =
      given.maybe("head_dim").value_or(std::ceil(model.head_size * model.heads * widening / heads));
  model.ffn = given.maybe("ffn").value_or(std::round(model.ffn * widening));
  model.layers = given.maybe("layers").value_or(model.layers);
  model.vocabulary = given.maybe("vocab").value_or(model.vocabulary);
  model.hidden = std::round(model.hidden * widening);
  model.heads = heads;
  if (model.layers > kMostLayers)
    throw Error(fmt::format("a model may have up to {} layers.", kMostLayers));
  return model;
}

/// Unless told otherwise, several GPUs split a served model's tensors, and replicate one that
/// trains.
Layout layout_in(const Case& given, Mode mode) {
  const double stages = given.maybe("pipeline_parallel").value_or(1);
  const double replicas = given.maybe("data_parallel").value_or(1);
  const double ways =
      given.maybe("tensor_parallel")
          .value_or(mode >= Mode::kPrefill
                        ? given.maybe("gpus").value_or(stages * replicas) / stages / replicas
                        : 1);
  Layout layout = layout_of(given.maybe("gpus").value_or(ways * stages * replicas), ways, stages);
  const double own_batch =
      std::ceil(given.maybe("batch").value_or(1) / layout.sizes[Layout::kData]);
  layout.microbatches = std::ceil(own_batch / given.maybe("microbatch").value_or(own_batch));
  layout.chunks = given.maybe("chunks").value_or(1);
  layout.is_sharded = given.choice("sharded", {"no", "yes"}) == 1;
  layout.cluster = read_cluster(std::string(given.text("cluster")));
  return layout;
}

}  // namespace

Estimated estimate_transformer(const Cells& cells, Machine machine) {
  const Cells spelt_out = with_options(cells);
  const Case given(spelt_out);
  const Transformer model = model_of(given);
  const auto mode =
      static_cast<Mode>(given.choice("mode", {"train", "forward", "prefill", "decode"}));
  const Layout layout = layout_in(given, mode);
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
      .splits_sequence = recompute == TransformerStep::Recompute::kAttention,
      .kv_dtype = given.text("kv_dtype").empty() ? Dtype::kUnknown : given.dtype("kv_dtype")};
  machine.clock_policy = {
      given.maybe(given.text("power_limit").empty() ? "power_limit_w" : "power_limit"),
      given.maybe(given.text("clock").empty() ? "clock_mhz" : "clock")};
  if (machine.clock_policy.clock_mhz || machine.clock_policy.power_limit_w)
    check_policy(machine.clock_policy, *machine.gpu);
  Job job = job_of(model, step, machine, given.choice("launch", {"eager", "graphs"}) == 1);
  place_on_gpus(job, layout);
  const Replay replay(job.program, machine);
  const Range range = replay.step_ms_range();
  const MemoryUse memory = on_one_gpu(use_of(memory_of(model, step)), layout);
  return {1e3 * replay.step_ms(),    {1e3 * range.low, 1e3 * range.high},
          name_of(basis_of(job)),    replay.power(),
          model.parameters(),        memory.total_mib() / 1024,
          fits(memory, *machine.gpu)};
}

}  // namespace ridgeline
