#include "search/plan/estimates.h"

#include <cmath>

#include "base/numbers.h"
#include "job/basis.h"
#include "machine/cost/collective.h"
#include "machine/cost/constants.h"
#include "machine/cost/kernel_time.h"
#include "machine/cost/tuned_kernels.h"
#include "machine/hardware/catalogue.h"
#include "machine/hardware/rates.h"
#include "search/plan/case_reader.h"

namespace ridgeline {
namespace {

constexpr auto kColumns = std::to_array<EstimateColumn>({
    {"gpu", "NAME|FILE", "", "The GPU (default: H100-SXM)"},
    {"set", "KEY=VALUE;...", "", "Change its fields"},
    {"dtype", "TYPE", "", "fp32, tf32, bf16 (default), fp16, fp8, int8, fp4 or int4"},
    {"batch", "N", "gemm, attention, transformer", "on all GPUs (default: 1 for each replica)"},
    {"m", "N", "gemm", "rows"},
    {"n", "N", "gemm", "columns"},
    {"k", "N", "gemm", "depth"},
    {"phase", "PHASE", "attention", "prefill or decode"},
    {"q_len", "N", "attention", "new tokens per request"},
    {"kv_len", "N", "attention", "tokens that they attend to"},
    {"kv_dtype", "TYPE", "attention, transformer", "the KV cache's type"},
    {"heads", "N", "attention, transformer", "query heads"},
    {"kv_heads", "N", "attention, transformer", "KV heads"},
    {"head_dim", "N", "attention, transformer", "the size of a head"},
    {"op", "OP", "collectives", "all_reduce, all_gather, reduce_scatter, all_to_all or send_recv"},
    {"bytes", "N", "collectives", "the whole buffer"},
    {"gpus", "N", "collectives, transformer", "on all nodes"},
    {"nodes", "N", "collectives", "the number of nodes (default: 1)"},
    {"network_gb_s", "X", "collectives, transformer", "bandwidth between nodes, per GPU"},
    {"model", "FILE|NAME", "transformer",
     "its config.json or folder, its name on the Hub, or a name such as llama3-8b"},
    {"model_keys", "KEY=VALUE;...", "transformer", "override keys of the config; null removes one"},
    {"model_parameters", "COUNT", "transformer",
     "the parameter count, as in 120B, if the config is not understood"},
    {"model_cache_bytes", "N", "transformer",
     "KV cache bytes per token at 16 bits, if the config is not understood"},
    {"mode", "MODE", "transformer", "train (default), forward, prefill or decode"},
    {"engine", "NAME", "transformer",
     "as in plan: megatron (default), torchtitan, nanotron, fsdp or deepspeed to train; vllm "
     "(default), sglang, "
     "trtllm or pytorch to serve"},
    {"seq_len", "N", "transformer", "tokens per sample (default: 1024)"},
    {"layers", "N", "transformer", "its depth, instead of the config's"},
    {"hidden", "N", "transformer", "its width, instead of the config's"},
    {"ffn", "N", "transformer", "its feed-forward width, instead of the config's"},
    {"vocab", "N", "transformer", "its vocabulary, instead of the config's"},
    {"attention", "WAY", "transformer", "fused (default) or eager"},
    {"launch", "WAY", "transformer", "eager or graphs (default: as the engine does)"},
    {"tensor_parallel", "N", "transformer", "the tensor-parallel size"},
    {"pipeline_parallel", "N", "transformer", "the number of pipeline stages"},
    {"microbatch", "N", "transformer", "the microbatch size"},
    {"chunks", "N", "transformer", "model chunks per stage, for an interleaved pipeline"},
    {"recompute", "WHAT", "transformer", "none (default), selective, attention or layers"},
    {"sharded", "[yes|no]", "transformer", "shard weights and optimizer state, as ZeRO-3 does"},
    {"cluster", "FILE", "transformer", "the nodes and the network"},
    {"clock", "MHZ", "transformer", "a cap on the SM clock"},
    {"power_limit", "W", "transformer", "a power cap"},
});

AttentionShape attention_in(const CaseReader& given) {
  const bool is_decode = given.text("phase").empty()
                             ? given.maybe("q_len") == 1
                             : given.choice("phase", {"prefill", "decode"}) == 1;
  if (is_decode && given.maybe("q_len") > 1)
    throw Error(
        "decoding has one new token for each request. For a longer 'q_len', give the phase "
        "prefill.");
  const double queries = is_decode ? 1 : given.number("q_len");
  const double keys = is_decode ? given.number("kv_len") : given.maybe("kv_len").value_or(queries);
  if (keys < queries)
    throw Error("'kv_len' counts the new tokens too, so it must be at least 'q_len'.");
  const Dtype dtype = given.dtype("dtype");
  if (!is_decode && !is_half(dtype) && dtype != Dtype::kFp8)
    throw Error("attention in prefill is predicted only for the 'dtype' bf16, fp16 or fp8.");
  const double heads = given.number("heads");
  return {given.maybe("batch").value_or(1),
          queries,
          keys,
          heads,
          given.kv_heads(heads).value_or(heads),
          given.maybe("head_dim").value_or(128),
          dtype,
          given.text("kv_dtype").empty() ? dtype : given.dtype("kv_dtype"),
          is_decode};
}

Group group_in(const CaseReader& given) {
  const Group group{given.number("gpus"), given.maybe("nodes").value_or(1),
                    given.maybe("network_gb_s").value_or(Group().network_gb_s)};
  if (std::fmod(group.gpus, group.nodes) != 0)
    throw Error(
        fmt::format("{:.0f} GPUs cannot be shared among {:.0f} nodes. 'gpus' counts those of all "
                    "nodes, so give a multiple.",
                    group.gpus, group.nodes));
  return group;
}

double gemm_ns(const Work& work, const Machine& machine) {
  return element_bytes(work.dtype) > 2
             ? kernel_time_ns(work, 1, *machine.gpu, machine.constants)
             : tuned_gemm_ns(work.matmul, work.dtype, *machine.gpu, machine.family());
}

double kernel_ns(std::string_view kind, const CaseReader& given, const Machine& machine) {
  const double batch = given.maybe("batch").value_or(1);
  const Dtype dtype = given.dtype("dtype");
  if (kind == "gemm") {
    const Matmul p{batch, given.number("m"), given.number("n"), given.number("k")};
    return gemm_ns({OpClass::kGemm,
                    dtype,
                    p.flop(),
                    {{batch * p.m * p.k, dtype}, {batch * p.k * p.n, dtype}},
                    {{batch * p.m * p.n, dtype}},
                    p},
                   machine);
  }
  if (kind == "attention")
    return tuned_attention_ns(attention_in(given), *machine.gpu, machine.family());
  const auto op = static_cast<Collective>(given.choice(
      "op", {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"}));
  return collective_ns(op, given.number("bytes"), group_in(given), *machine.gpu, machine.family());
}

}  // namespace

std::span<const EstimateColumn> estimate_columns() { return kColumns; }

std::string flag_of(std::string_view column) {
  std::string flag = "--" + std::string(column);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return flag;
}

std::string why_unused(std::string_view kind, const Cells& cells, std::string_view column) {
  const auto* known = std::ranges::find(kColumns, column, &EstimateColumn::name);
  if (known == kColumns.end()) return "no flag has that name";
  if (!known->kinds.empty() && !contains(known->kinds, kind))
    return fmt::format("it is for {}, not {}", known->kinds, kind);
  if (kind == "transformer") return why_unused_by_transformer(cells, column);
  const bool has_one_node = kind == "collectives" && !(CaseReader(cells).maybe("nodes") > 1);
  return column == "network_gb_s" && has_one_node ? "there is one node, unless --nodes gives more"
                                                  : "";
}

Estimated estimate(std::string_view kind, const Cells& cells) {
  const CaseReader given(cells);
  const Gpu listed =
      find_gpu(std::string(given.text("gpu").empty() ? "H100-SXM" : given.text("gpu")));
  const Machine machine{given.changed(listed)};
  const Dtype dtype = given.dtype("dtype");
  if (element_bytes(dtype) < 2 && tensor_flop_per_ns(*machine.gpu, dtype) == 0)
    throw Error(fmt::format("{} has no {}.", listed.name, dtype_name(dtype)));
  if (kind == "transformer") return estimate_transformer(given, listed);
  const double time_us = kernel_ns(kind, given, machine) / kNsPerUs;
  const double bytes = element_bytes(dtype);
  const Basis basis = kind == "collectives" ? basis_of_collective(*machine.gpu, bytes,
                                                                  given.maybe("nodes").value_or(1))
                                            : basis_of_kernel(*machine.gpu, bytes);
  const double spread =
      std::exp(basis == Basis::kValidated ? kFittedKernelUncertainty : kUnfittedKernelUncertainty);
  return {time_us, {time_us / spread, time_us * spread}, name_of(basis)};
}

}  // namespace ridgeline
