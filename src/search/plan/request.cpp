#include "search/plan/request.h"

#include "base/lists.h"
#include "base/numbers.h"
#include "machine/hardware/catalogue.h"
#include "machine/hardware/rates.h"
#include "predict/prices.h"
#include "search/plan/case_reader.h"
#include "search/plan/engine_rules.h"

namespace ridgeline {
namespace {

constexpr auto kPlanColumns = std::to_array<EstimateColumn>({
    {"model", "FILE|NAME", "",
     "A config.json or its folder, a name on the Hub, or a name such as llama3-70b"},
    {"model_keys", "KEY=VALUE;...", "", "Override keys of the config; null removes one"},
    {"model_parameters", "COUNT", "",
     "The parameter count, as in 120B, if the config is not understood"},
    {"model_cache_bytes", "N", "serve",
     "KV cache bytes per token at 16 bits, if the config is not understood"},
    {"engine", "NAME", "",
     "vllm (default), sglang or trtllm; megatron (default), torchtitan, nanotron, fsdp or "
     "deepspeed"},
    {"weights", "TYPE,...", "",
     "bf16, fp8, int8, fp4, mxfp4 or int4 (default: the config's); fp32 (default) or bf16 to "
     "train"},
    {"gpu", "NAME|FILE,...", "", "The GPUs to choose among (default: the catalogue)"},
    {"gpus", "N", "", "The total number of GPUs"},
    {"tensor_parallel", "N", "", "The tensor-parallel size"},
    {"pipeline_parallel", "N", "", "The number of pipeline stages"},
    {"expert_parallel", "N", "", "The expert-parallel size"},
    {"goal", "GOAL", "", "cost (default) or time: what to rank by"},
    {"gpus_per_node", "N", "", "GPUs in one NVLink domain (default: the GPU's usual number)"},
    {"network_gb_s", "X", "",
     "Bandwidth between nodes, per GPU (default: 50 from Hopper on, else 25)"},
    {"cluster", "FILE", "", "A TOML file of the nodes, the network and the failure rate"},
    {"set", "KEY=VALUE;...", "", "Change the GPU's fields"},
    {"power_limit", "W", "", "A power cap"},
    {"calibrate", "PATH", "", "A recording of this model, to calibrate the plan with"},
    {"rate", "X", "serve", "Requests per second, arriving at random"},
    {"concurrency", "N", "serve", "Requests in flight at once, instead of a rate"},
    {"input_len", "N", "serve", "Tokens per prompt"},
    {"output_len", "N", "serve", "Output tokens per request"},
    {"length_spread", "X", "serve", "Both lengths vary by up to this fraction (default: 0.1)"},
    {"max_ttft_ms", "MS", "serve", "The limit on the time to the first token"},
    {"max_tpot_ms", "MS", "serve", "The limit on the time per output token"},
    {"percentile", "N", "serve",
     "The percentile that must meet the limits: 50, 90 (default) or 99"},
    {"kv_dtype", "TYPE", "serve",
     "The KV cache's type: bf16 or fp8 (default: fp8 if the checkpoint says so, or the matmuls are "
     "in 8 bits or fewer)"},
    {"max_batch_tokens", "N", "serve",
     "Tokens per forward pass; a longer prompt is chunked (default: 8192)"},
    {"max_requests", "N", "serve",
     "The most requests that a replica runs at once (default: 1024 for each batch)"},
    {"prefix_len", "N", "serve", "Tokens in a cached prefix that all prompts share"},
    {"draft_tokens", "N", "serve", "Draft tokens per pass, for speculative decoding"},
    {"acceptance", "X", "serve", "The chance that a draft is accepted (default: 0.7)"},
    {"draft_model", "FILE|NAME", "serve",
     "The draft model (default: a one-layer head, like EAGLE's)"},
    {"prefill_gpus", "N|auto", "serve", "GPUs for disaggregated prefill"},
    {"seq_len", "N", "train", "Tokens per sample"},
    {"batch", "N", "train", "The global batch size, in samples"},
    {"tokens", "COUNT", "train", "Tokens to train on, as in 2e12, 300B or 2T"},
    {"max_days", "X", "train", "The limit on the run's length"},
    {"microbatch", "N", "train", "The microbatch size"},
    {"dtype", "TYPE", "train", "The matmuls' type: bf16 (default), fp16, fp8 or fp4"},
    {"zero", "N", "train", "Shard nothing (0), the optimizer (1), gradients too (2), or all (3)"},
    {"shard_gpus", "N", "train",
     "Shard within groups of this size, and replicate across them (HSDP)"},
    {"context_parallel", "N", "train", "The context-parallel size"},
    {"chunks", "N", "train", "Model chunks per stage, for an interleaved pipeline"},
    {"recompute", "WHAT", "train", "none, selective or layers"},
    {"compile", "yes|no", "train", "torch.compile, in torchtitan (default: yes) or fsdp (no)"},
    {"optimizer", "NAME", "train", "adam (default), or adam8bit"},
    {"offload", "WHAT", "train", "What to offload to the host: none (default), optimizer or all"},
    {"lora_rank", "N", "train", "Train only LoRA adapters of this rank"},
});

const std::vector<std::string> kRecomputations{"none", "selective", "layers"};

Given up_to(const CaseReader& given, std::string_view column, double limit) {
  const Given value = given.maybe(column);
  if (value > limit) throw Error(fmt::format("{} may be up to {:.0f}.", flag_of(column), limit));
  return value;
}

Given from_zero(const CaseReader& given, std::string_view column, double limit) {
  return is_one_of(given.text(column), {"0", "0.0"}) ? 0 : up_to(given, column, limit);
}

double required(const CaseReader& given, std::string_view column, double limit) {
  if (const Given value = up_to(given, column, limit)) return *value;
  throw Error(fmt::format("{} is missing. Give it as a flag, or as a column.", flag_of(column)));
}

void refuse_unless(bool has_use, const CaseReader& given, std::string_view column,
                   std::string_view why) {
  if (!has_use && !given.text(column).empty())
    throw Error(fmt::format("{} has no effect here: {}. Leave it out.", flag_of(column), why));
}

void check_columns(const Cells& cells, std::string_view kind) {
  for (const auto& [name, value] : cells) {
    const auto* known = std::ranges::find(kPlanColumns, name, &EstimateColumn::name);
    if (known == kPlanColumns.end())
      throw Error(fmt::format("plan has no flag {}.", flag_of(name)));
    refuse_unless(known->kinds.empty() || known->kinds == kind, CaseReader(cells), name,
                  fmt::format("it is for plan {}", known->kinds));
  }
}

std::vector<Gpu> gpus_named(std::string_view names) {
  std::vector<Gpu> named;
  for (const std::string_view name : split(names, ',')) {
    Gpu gpu = find_gpu(std::string(trimmed(name)));
    if (std::ranges::count(named, gpu.name, &Gpu::name) == 0) named.push_back(std::move(gpu));
  }
  return named;
}

void keep_gpus_with(Dtype dtype, PlanRequest& request) {
  std::erase_if(request.options, [&](const GpuOption& option) {
    const bool lacks = element_bytes(dtype) < 2 && tensor_flop_per_ns(option.gpu(), dtype) == 0;
    if (lacks && request.names_gpus)
      throw Error(
          fmt::format("{} has no {}. Give another --dtype.", option.gpu().name, dtype_name(dtype)));
    return lacks;
  });
  if (request.options.empty())
    throw Error(fmt::format("no GPU has {}. Give another --dtype.", dtype_name(dtype)));
}

void read_shared(const CaseReader& given, Engine engine, std::span<const std::string> price_entries,
                 PlanRequest& request) {
  constexpr double kMaxGpus = 1e6;
  request.model_name = given.text("model");
  if (request.model_name.empty())
    throw Error(
        "the model is missing. Give --model, with its config.json or a name such as llama3-8b.");
  request.model = given.model(request.model_name, serves(engine));
  request.names_gpus = !is_one_of(lower_case(given.text("gpu")), {"", "all"});
  const Prices prices(price_entries);
  for (const Gpu& gpu : request.names_gpus ? gpus_named(given.text("gpu")) : gpus()) {
    if (!runs_on(engine, gpu)) {
      if (!request.names_gpus) continue;
      request.warnings.push_back(
          {"unsupported-gpu", 1,
           fmt::format("{} does not run on {}.", engine_name(engine), gpu.name)});
    }
    request.options.push_back(
        {given.platform(gpu, engine), prices.of(gpu.name), !given.text("set").empty()});
  }
  if (!price_entries.empty() &&
      !any_in(request.options, [](const GpuOption& option) { return option.price.has_value(); }))
    request.warnings.push_back(
        {"unused-flag", 1, "--price was not used: it has none for the GPUs that were tried."});
  request.is_calibrated = !given.text("calibrate").empty();
  request.wants_speed = given.choice("goal", {"cost", "time"}) == 1;
  request.gpus = up_to(given, "gpus", kMaxGpus);
  request.tensor = up_to(given, "tensor_parallel", kMaxGpus);
  request.pipeline = up_to(given, "pipeline_parallel", kMaxGpus);
  request.expert = up_to(given, "expert_parallel", kMaxGpus);

  const Transformer& model = request.model;
  check_heads(model, request.tensor.value_or(1));
  // The embedding and the head may each have a stage.
  if (request.pipeline > model.layers + 2)
    throw Error(
        fmt::format("{:.0f} layers cannot fill {:.0f} stages. Give a smaller --pipeline-parallel.",
                    model.layers, *request.pipeline));
  if (request.expert > model.experts)
    throw Error(model.experts == 1 ? "the model has no experts. Leave out --expert-parallel."
                                   : fmt::format("{:.0f} experts cannot be shared among {:.0f} "
                                                 "GPUs. Give a smaller --expert-parallel.",
                                                 model.experts, *request.expert));
}

void warn_of_length(double tokens, PlanRequest& request) {
  const double allowed = request.model.positions;
  if (allowed == 0 || tokens <= allowed) return;
  request.warnings.push_back({"too-long", 1,
                              fmt::format("{} allows sequences of {:.0f} tokens, and these have "
                                          "{:.0f}. The plan takes its positions to be extended.",
                                          request.model_name, allowed, tokens)});
}

/// The checkpoint's own, if that is of the type.
Precision precision_named(std::string_view given, const Transformer& model) {
  const std::vector<std::string> names{"bf16", "fp16",  "fp32",  "fp8", "int8",
                                       "fp4",  "nvfp4", "mxfp4", "int4"};
  const std::string& name =
      names[CaseReader({{"weights", std::string(trimmed(given))}}).choice("weights", names)];
  Precision own = own_precision(model);
  if (own.name == name || (own.name == "fp4" && name == "nvfp4")) return own;
  const WeightFormat format = format_named(name);
  if (!format)
    return {name, CaseReader({{"weights", name}}).dtype("weights"), {}, !model.quantisation.main};
  // Published 4-bit models with experts leave all else wide.
  LayerFormats layer;
  if (format.bytes >= 1 || model.experts == 1) layer.formats.fill(format);
  layer[Matrix::kExperts] = format;
  return {name, format.narrows_inputs ? format.dtype : Dtype::kBf16, {format, {layer}}};
}

void read_drafting(const CaseReader& given, ServingRequest& request) {
  constexpr double kMaxDrafts = 15;
  request.draft_tokens = from_zero(given, "draft_tokens", kMaxDrafts).value_or(0);
  for (const char* column : {"acceptance", "draft_model"})
    refuse_unless(request.draft_tokens > 0, given, column, "it goes with --draft-tokens");
  request.acceptance = up_to(given, "acceptance", 1).value_or(0.7);
  if (given.text("draft_model").empty()) return;
  request.draft_model = read_transformer(std::string(given.text("draft_model")));
  if (const std::vector<ConfigGap>& gaps = request.draft_model->gaps; !gaps.empty())
    throw Error(fmt::format("{}: {}. Give another --draft-model, or leave it out.",
                            given.text("draft_model"), gaps[0].what));
  append(request.model.warnings, request.draft_model->warnings);
}

void read_optimizer(const CaseReader& given, TrainingRequest& request) {
  request.has_8_bit_moments = given.choice("optimizer", {"adam", "adam8bit"}) == 1;
  request.offload = static_cast<Offload>(given.choice("offload", {"none", "optimizer", "all"}));
  if (request.has_8_bit_moments && request.offload != Offload::kNothing)
    throw Error("8-bit optimizers run on the GPU. Leave out --offload, or --optimizer.");
}

void read_trained_weights(const CaseReader& given, TrainingRequest& request) {
  const std::string_view weights = given.text("weights");
  if (request.lora_rank > 0) {
    request.model.quantisation =
        (weights.empty() ? own_precision(request.model) : precision_named(weights, request.model))
            .quantisation;
    return;
  }
  request.has_fp32_state = given.choice("weights", {"fp32", "bf16"}) == 0;
  if (request.model.quantisation.main)
    request.assumptions.emplace_back(
        "The config's quantisation is left out, as all weights are trained.");
  request.model.quantisation = {};
}

}  // namespace

std::span<const EstimateColumn> plan_columns() { return kPlanColumns; }

Precision own_precision(const Transformer& model) {
  const WeightFormat& main = model.quantisation.main;
  const std::string name = !main                           ? "bf16"
                           : main == format_named("mxfp4") ? "mxfp4"
                                                           : std::string(dtype_name(main.dtype));
  return {name, main.narrows_inputs ? main.dtype : Dtype::kBf16, model.quantisation, true};
}

double ServingRequest::longest_tokens() const {
  const double usual = input_tokens + output_tokens;
  const double longest = std::round(usual * (1 + length_spread));
  return usual <= model.positions ? std::min(longest, model.positions) : longest;
}

void check_heads(const Transformer& model, double tensor) {
  if (tensor > model.heads)
    throw Error(fmt::format(
        "{:.0f} heads cannot be split over {:.0f} GPUs. Give a smaller --tensor-parallel.",
        model.heads, tensor));
}

std::string recomputation_name(Recomputation recompute) {
  return kRecomputations[static_cast<size_t>(recompute)];
}

ServingRequest serving_request(const Cells& cells, std::span<const std::string> prices) {
  constexpr double kMaxTokens = 1e7;
  constexpr double kMaxRequests = 1e5;
  constexpr double kUsualSpread = 0.1;
  check_columns(cells, "serve");
  const CaseReader given(cells);
  ServingRequest request;
  read_shared(given, given.engine(true), prices, request);
  if (!request.model.is_causal)
    throw Error(request.model_name +
                " does not generate tokens. Use `ridgeline estimate transformer --mode forward`.");
  request.rate_per_s = up_to(given, "rate", kMaxRequests);
  request.concurrency = up_to(given, "concurrency", kMaxRequests);
  if (request.rate_per_s.has_value() == request.concurrency.has_value())
    throw Error("give the load as --rate or as --concurrency, and not both.");
  request.input_tokens = required(given, "input_len", kMaxTokens);
  request.output_tokens = required(given, "output_len", kMaxTokens);
  warn_of_length(request.input_tokens + request.output_tokens, request);
  request.prefix_tokens = from_zero(given, "prefix_len", request.input_tokens - 1).value_or(0);
  request.length_spread = from_zero(given, "length_spread", 1).value_or(kUsualSpread);
  request.max_requests = up_to(given, "max_requests", kMaxRequests);
  request.max_ttft_ms = given.maybe("max_ttft_ms").value_or(INFINITY);
  request.max_tpot_ms = given.maybe("max_tpot_ms").value_or(INFINITY);
  request.percentile = std::array{90, 50, 99}[given.choice("percentile", {"90", "50", "99"})];
  if (given.text("weights").empty()) {
    request.precisions = {own_precision(request.model)};
  } else {
    for (const std::string_view name : split(given.text("weights"), ','))
      request.precisions.push_back(precision_named(name, request.model));
  }
  if (!given.text("kv_dtype").empty())
    request.kv_dtype = std::array{Dtype::kBf16, Dtype::kFp16,
                                  Dtype::kFp8}[given.choice("kv_dtype", {"bf16", "fp16", "fp8"})];
  request.batch_tokens =
      up_to(given, "max_batch_tokens", kMaxTokens).value_or(request.batch_tokens);
  if (request.batch_tokens < 256) throw Error("--max-batch-tokens must be at least 256.");
  read_drafting(given, request);
  refuse_unless(request.rate_per_s.has_value(), given, "prefill_gpus", "it goes with --rate");
  request.prefills_apart = !is_one_of(given.text("prefill_gpus"), {"", "0"});
  if (request.prefills_apart && lower_case(given.text("prefill_gpus")) != "auto")
    request.prefill_gpus = up_to(given, "prefill_gpus", request.gpus.value_or(kMaxRequests) - 1);
  if (request.prefills_apart && request.output_tokens == 1)
    throw Error("an answer of one token needs no GPUs to decode. Leave out --prefill-gpus.");
  return request;
}

TrainingRequest training_request(const Cells& cells, std::span<const std::string> prices) {
  constexpr double kMaxSamples = 1e7;
  check_columns(cells, "train");
  const CaseReader given(cells);
  TrainingRequest request;
  request.lora_rank = from_zero(given, "lora_rank", 4096).value_or(0);
  const auto engine =
      given.text("engine").empty() && request.lora_rank > 0 ? Engine::kFsdp : given.engine(false);
  read_shared(given, engine, prices, request);
  request.length = required(given, "seq_len", kMaxSamples);
  warn_of_length(request.length, request);
  request.batch = required(given, "batch", kMaxSamples);
  request.tokens = given.large_count("tokens");
  refuse_unless(request.tokens.has_value(), given, "max_days", "it goes with --tokens");
  request.max_days = given.maybe("max_days").value_or(INFINITY);
  request.dtype = std::array{Dtype::kBf16, Dtype::kFp16, Dtype::kFp8,
                             Dtype::kFp4}[given.choice("dtype", {"bf16", "fp16", "fp8", "fp4"})];
  keep_gpus_with(request.dtype, request);
  read_trained_weights(given, request);
  read_optimizer(given, request);
  request.compiles = given.text("compile").empty() ? engine == Engine::kTorchtitan
                                                   : given.choice("compile", {"no", "yes"}) == 1;
  if (request.compiles && (engine == Engine::kMegatron || engine == Engine::kNanotron))
    request.assumptions.push_back("--compile changes nothing, as " + engine_name(engine) +
                                  " has fused kernels of its own.");
  request.microbatch = up_to(given, "microbatch", request.batch);
  request.context = up_to(given, "context_parallel", request.length);
  request.chunks = up_to(given, "chunks", request.model.layers);
  if (!given.text("zero").empty()) request.zero = given.choice("zero", {"0", "1", "2", "3"});
  refuse_unless(request.zero != 0, given, "shard_gpus", "--zero 0 shards nothing");
  request.shard_gpus = up_to(given, "shard_gpus", request.gpus.value_or(kMaxSamples));
  if (!given.text("recompute").empty())
    request.recompute = static_cast<Recomputation>(given.choice("recompute", kRecomputations));
  return request;
}

}  // namespace ridgeline
