#include "analysis/estimates.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "analysis/predictor.h"
#include "base/numbers.h"
#include "base/text.h"
#include "cost/collective.h"
#include "cost/kernel_time.h"
#include "cost/tuned_kernels.h"
#include "hardware/catalogue.h"
#include "hardware/design.h"
#include "hardware/rates.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr double kValidatedDoubt = 0.15;
constexpr double kModelledDoubt = 0.3;
constexpr double kMostLayers = 1000;

constexpr auto kColumns = std::to_array<EstimateColumn>({
    {"gpu", "A name or a file (default: H100-SXM)"},
    {"set", "Change its fields: KEY=VALUE;..."},
    {"dtype", "fp32, tf32, bf16 (default), fp16, fp8, int8, fp4 or int4"},
    {"batch", "(default: 1)"},
    {"m", "gemm: rows"},
    {"n", "gemm: columns"},
    {"k", "gemm: depth"},
    {"phase", "attention: prefill or decode"},
    {"q_len", "attention"},
    {"kv_len", "attention"},
    {"kv_dtype", "attention"},
    {"heads", "attention, transformer"},
    {"kv_heads", "attention, transformer"},
    {"head_dim", "attention, transformer"},
    {"op", "collectives: all_reduce, all_gather, reduce_scatter, all_to_all or send_recv"},
    {"bytes", "collectives: the whole buffer"},
    {"gpus", "collectives"},
    {"nodes", "collectives (default: 1)"},
    {"network_gb_s", "collectives: for each GPU (default: 25)"},
    {"config", "transformer: its Hugging Face config.json"},
    {"mode", "transformer: train (default), forward, prefill or decode"},
    {"seq_len", "transformer (default: 1024)"},
    {"layers", "transformer: in place of the config's"},
    {"hidden", "transformer: likewise"},
    {"ffn", "transformer: likewise"},
    {"attention", "transformer: fused (default) or eager"},
    {"launch", "transformer: eager, or graphs as a server has"},
    {"clock", "transformer: a cap, in MHz"},
    {"power_limit", "transformer: a cap, in watts"},
});

class Case {
 public:
  explicit Case(const Cells& cells) : cells_(cells) {}

  std::string_view text(std::string_view column) const {
    const auto found = cells_.find(column);
    return found == cells_.end() ? "" : std::string_view(found->second);
  }

  std::optional<double> maybe(std::string_view column) const {
    const std::string_view cell = text(column);
    if (cell.empty()) return std::nullopt;
    double number = 0;
    if (std::from_chars(cell.data(), cell.data() + cell.size(), number).ptr ==
            cell.data() + cell.size() &&
        number >= 1 && number <= 1e13)
      return number;
    throw Error(fmt::format("'{}' must be a number from 1 up, with no grouping, and not '{}'.",
                            column, cell));
  }

  double number(std::string_view column) const {
    if (const std::optional<double> found = maybe(column)) return *found;
    throw Error(fmt::format("'{}' is missing. Give it as a flag, or as a column.", column));
  }

  /// The place of the cell among the words; the first if it is empty.
  size_t choice(std::string_view column, const std::vector<std::string>& words) const {
    const auto found = std::find(words.begin(), words.end(), lower_case(text(column)));
    if (found == words.end() && !text(column).empty())
      throw Error(fmt::format("'{}' must be one of {}.", column, join(words, ", ")));
    return found == words.end() ? 0 : static_cast<size_t>(found - words.begin());
  }

  Dtype dtype(std::string_view column) const {
    constexpr std::array kTypes{Dtype::kBf16, Dtype::kFp16, Dtype::kFp32,
                                Dtype::kTf32, Dtype::kFp64, Dtype::kFp8,
                                Dtype::kInt8, Dtype::kFp4,  Dtype::kInt4};
    return kTypes[choice(column,
                         {"bf16", "fp16", "fp32", "tf32", "fp64", "fp8", "int8", "fp4", "int4"})];
  }

  Gpu gpu() const {
    Gpu found = find_gpu(std::string(text("gpu").empty() ? "H100-SXM" : text("gpu")));
    found = with_watts(found, family_of(found));
    for (const std::string_view setting : split(text("set"), ';')) {
      if (!setting.empty()) set_field(found, setting);
    }
    const Dtype type = dtype("dtype");
    if (element_bytes(type) < 2 && tensor_flop_per_ns(found, type) == 0)
      throw Error(fmt::format("{} has no {}.", found.name, dtype_name(type)));
    return found;
  }

 private:
  const Cells& cells_;
};

double gemm_ns(const Work& work, const Machine& machine) {
  return element_bytes(work.dtype) > 2
             ? kernel_time_ns(work, 1, *machine.gpu, machine.constants)
             : tuned_gemm_ns(work.product, work.dtype, *machine.gpu, machine.family());
}

double kernel_ns(std::string_view kind, const Case& given, const Machine& machine) {
  const double batch = given.maybe("batch").value_or(1);
  const Dtype dtype = given.dtype("dtype");
  if (kind == "gemm") {
    const Product p{batch, given.number("m"), given.number("n"), given.number("k")};
    return gemm_ns({OpClass::kGemm,
                    dtype,
                    p.flop(),
                    {{batch * p.m * p.k, dtype}, {batch * p.k * p.n, dtype}},
                    {{batch * p.m * p.n, dtype}},
                    p},
                   machine);
  }
  if (kind == "attention") {
    const bool is_decode = given.text("phase").empty()
                               ? given.maybe("q_len") == 1
                               : given.choice("phase", {"prefill", "decode"}) == 1;
    const double queries = is_decode ? 1 : given.number("q_len");
    const double heads = given.number("heads");
    return tuned_attention_ns(
        {batch, queries,
         is_decode ? given.number("kv_len") : given.maybe("kv_len").value_or(queries), heads,
         given.maybe("kv_heads").value_or(heads), given.maybe("head_dim").value_or(128), dtype,
         given.text("kv_dtype").empty() ? dtype : given.dtype("kv_dtype"), is_decode},
        *machine.gpu, machine.family());
  }
  const auto op = static_cast<Collective>(given.choice(
      "op", {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"}));
  return collective_ns(op, given.number("bytes"),
                       {given.number("gpus"), given.maybe("nodes").value_or(1),
                        given.maybe("network_gb_s").value_or(Group().network_gb_s)},
                       *machine.gpu, machine.family());
}

/// A new width keeps the model's proportions, unless they are given too.
Transformer model_of(const Case& given) {
  if (given.text("config").empty())
    throw Error("'config' is missing. Give a model's config.json with --config.");
  Transformer model = read_transformer(std::string(given.text("config")));
  const double widening = given.maybe("hidden").value_or(model.hidden) / model.hidden;
  const double heads =
      given.maybe("heads").value_or(std::max(1.0, std::round(model.heads * widening)));
  model.kv_heads = given.maybe("kv_heads")
                       .value_or(std::max(1.0, std::round(model.kv_heads * heads / model.heads)));
  model.head_size =
      given.maybe("head_dim").value_or(std::ceil(model.head_size * model.heads * widening / heads));
  model.ffn = given.maybe("ffn").value_or(std::round(model.ffn * widening));
  model.layers = given.maybe("layers").value_or(model.layers);
  model.hidden = std::round(model.hidden * widening);
  model.heads = heads;
  if (model.layers > kMostLayers)
    throw Error(fmt::format("a model may have up to {} layers.", kMostLayers));
  return model;
}

Estimated estimate_transformer(const Case& given, Machine machine) {
  using Mode = TransformerStep::Mode;
  if (given.maybe("gpus") > 1)
    throw Error("a transformer is estimated on one GPU. Leave out 'gpus'.");
  const Transformer model = model_of(given);
  const auto mode =
      static_cast<Mode>(given.choice("mode", {"train", "forward", "prefill", "decode"}));
  const TransformerStep step{mode,
                             given.maybe("batch").value_or(1),
                             given.maybe("seq_len").value_or(1024),
                             given.dtype("dtype"),
                             given.choice("attention", {"fused", "eager"}) == 0,
                             given.text("launch").empty()
                                 ? mode <= Mode::kForward
                                 : given.choice("launch", {"eager", "graphs"}) == 0};
  machine.clock_policy = {
      given.maybe(given.text("power_limit").empty() ? "power_limit_w" : "power_limit"),
      given.maybe(given.text("clock").empty() ? "clock_mhz" : "clock")};
  if (machine.clock_policy.clock_mhz || machine.clock_policy.power_limit_w)
    check_policy(machine.clock_policy, *machine.gpu);
  const Program program = program_of(model, step, machine);
  const Replay replay(program, machine);
  const Range range = replay.step_ms_range();
  const double bytes = memory_needed_bytes(model, step);
  return {1e3 * replay.step_ms(),
          {1e3 * range.low, 1e3 * range.high},
          "modelled",
          replay.power(),
          model.parameters(),
          bytes / 1024 / kBytesPerMib,
          bytes <= memory_bytes(*machine.gpu)};
}

}  // namespace

std::span<const EstimateColumn> estimate_columns() { return kColumns; }

Program program_of(const Transformer& model, const TransformerStep& step, const Machine& machine) {
  constexpr double kLatencyNs = 3000;
  constexpr double kKernelGapNs = 1400;
  constexpr double kOpsForEachKernel = 1.6;  // with the views and the Python between them
  Program program{
      .latencies = {kLatencyNs, kKernelGapNs, machine.constants.graph_gap_ns, kLatencyNs},
      .streams = 1};
  for (const auto& [name, work, is_update] : work_of(model, step)) {
    const double host_ns = step.is_eager || program.ops.empty()
                               ? kOpsForEachKernel * machine.constants.eager_op_host_ns
                               : 0;
    const auto shared = std::make_shared<const Work>(work);
    const Action launch{.kind = Action::Kind::kLaunch,
                        .host_ns = host_ns,
                        .name = name,
                        .traits = {work.op_class, work.dtype},
                        .gpu_ns = work.op_class == OpClass::kGemm
                                      ? gemm_ns(work, machine)
                                      : kernel_time_ns(work, 1, *machine.gpu, machine.constants),
                        .doubt = kValidatedDoubt,
                        .in_graph = !step.is_eager};
    program.ops.push_back(
        {name, is_update ? Pass::kOptimizer : Pass::kForward, {launch}, shared, shared});
  }
  return program;
}

Estimated estimate(std::string_view kind, const Cells& cells) {
  const Case given(cells);
  const Machine machine{given.gpu()};
  if (kind == "transformer") return estimate_transformer(given, machine);
  const double time_us = kernel_ns(kind, given, machine) / kNsPerUs;
  const bool is_validated =
      is_one_of(machine.gpu->name, {"A100-SXM-80", "B200", "H100-SXM", "L40S"}) &&
      given.text("set").empty() && element_bytes(given.dtype("dtype")) <= 2 &&
      !(given.maybe("nodes") > 1) &&
      !(kind == "collectives" && machine.gpu->link.starts_with("pcie"));
  const double doubt = std::exp(is_validated ? kValidatedDoubt : kModelledDoubt);
  return {time_us, {time_us / doubt, time_us * doubt}, is_validated ? "validated" : "modelled"};
}

}  // namespace ridgeline
