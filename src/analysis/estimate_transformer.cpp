#include <cmath>

#include "analysis/estimate_case.h"
#include "analysis/memory.h"
#include "analysis/predictor.h"
#include "analysis/spread.h"
#include "base/numbers.h"
#include "cost/kernel_time.h"

namespace ridgeline {
namespace {

using Mode = TransformerStep::Mode;

constexpr double kMostLayers = 1000;
constexpr double kModelDoubt = 0.2;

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

Program program_of(const Transformer& model, const TransformerStep& step, const Machine& machine,
                   bool uses_graphs) {
  constexpr double kLatencyNs = 3000;
  constexpr double kKernelGapNs = 1400;
  constexpr double kOpsForEachKernel = 1.6;  // with the views and the Python between them
  constexpr double kOpsForEachCollective = 4;
  constexpr double kOpsForEachRequest = 15;  // to sample its token, and schedule it again
  constexpr double kOpsForEachPromptToken =
      1.8;  // to tokenise it, and give it a place in the cache
  Program program{
      .latencies = {kLatencyNs, kKernelGapNs, machine.constants.graph_gap_ns, kLatencyNs},
      .streams = 1};
  const double op_host_ns = machine.constants.eager_op_host_ns * machine.family().host_slowness;
  for (const auto& [name, work, is_recomputed] : work_of(model, step)) {
    const Pass pass = work.op_class == OpClass::kOptimizer ? Pass::kOptimizer
                      : work.is_backward || is_recomputed  ? Pass::kBackward
                                                           : Pass::kForward;
    const bool communicates = work.op_class == OpClass::kCommunication;
    if (communicates) {
      program.ops.push_back(tensor_reduction({.pass = pass}, work.reads[0].bytes(), 0));
    } else {
      const auto shared = std::make_shared<const Work>(work);
      const Action launch{.kind = Action::Kind::kLaunch,
                          .name = name,
                          .traits = {work.op_class, work.dtype},
                          .gpu_ns = kernel_time_ns(work, 1, *machine.gpu, machine.constants),
                          .doubt = kModelDoubt};
      program.ops.push_back({.name = name,
                             .pass = pass,
                             .actions = {launch},
                             .work = shared,
                             .measured_work = shared,
                             .stores_gradient = work.is_backward && work.writes[0].is_weight});
    }
    Action& launch = program.ops.back().actions[0];
    launch.in_graph = uses_graphs;
    if (!uses_graphs || program.ops.size() == 1)
      launch.host_ns = op_host_ns * (communicates ? kOpsForEachCollective : kOpsForEachKernel);
  }
  if (step.mode >= Mode::kPrefill && !uses_graphs) {
    program.ops.back().actions.push_back({Action::Kind::kSync, 0, kEveryStream});
    program.ops.back().actions.push_back(
        {Action::Kind::kOwnWork,
         step.batch *
             (kOpsForEachRequest +
              (step.mode == Mode::kPrefill ? step.length * kOpsForEachPromptToken : 0)) *
             op_host_ns});
  }
  return program;
}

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
  Program program =
      program_of(model, step, machine, given.choice("launch", {"eager", "graphs"}) == 1);
  spread(program, layout, machine);
  const Replay replay(program, machine);
  const Range range = replay.step_ms_range();
  const MemoryUse memory = on_one_gpu(use_of(memory_of(model, step)), layout);
  return {1e3 * replay.step_ms(),
          {1e3 * range.low, 1e3 * range.high},
          "modelled",
          replay.power(),
          model.parameters(),
          memory.total_mib() / 1024,
          fits(memory, *machine.gpu)};
}

}  // namespace ridgeline
