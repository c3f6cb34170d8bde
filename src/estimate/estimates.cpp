#include "estimate/estimates.h"

#include <cmath>

#include "base/numbers.h"
#include "cost/collective.h"
#include "cost/constants.h"
#include "cost/kernel_time.h"
#include "cost/tuned_kernels.h"
#include "estimate/estimate_case.h"
#include "job/basis.h"

namespace ridgeline {
namespace {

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
    {"kv_dtype", "attention, transformer"},
    {"heads", "attention, transformer"},
    {"kv_heads", "attention, transformer"},
    {"head_dim", "attention, transformer"},
    {"op", "collectives: all_reduce, all_gather, reduce_scatter, all_to_all or send_recv"},
    {"bytes", "collectives: the whole buffer"},
    {"gpus", "collectives, transformer"},
    {"nodes", "collectives (default: 1)"},
    {"network_gb_s", "collectives: for each GPU (default: 25)"},
    {"model", "transformer: its Hugging Face config.json, or a name such as llama3-8b"},
    {"config", "transformer: the same"},
    {"mode", "transformer: train (default), forward, prefill or decode"},
    {"seq_len", "transformer (default: 1024)"},
    {"layers", "transformer: in place of the config's"},
    {"hidden", "transformer: likewise"},
    {"ffn", "transformer: likewise"},
    {"attention", "transformer: fused (default) or eager"},
    {"launch", "transformer: eager (default), or graphs as a server has"},
    {"tensor_parallel", "transformer"},
    {"pipeline_parallel", "transformer"},
    {"microbatch", "transformer: the samples that a replica takes at once"},
    {"chunks", "transformer: of the model in each stage, in an interleaved pipeline"},
    {"recompute", "transformer: none (default), attention or layers"},
    {"sharded", "transformer: no (default) or yes"},
    {"option", "transformer: these in short, as in \"tp8 pp8 micro1 interleave3 recompute-full\""},
    {"cluster", "transformer: a file that describes the nodes and the network"},
    {"vocab", "transformer: in place of the config's"},
    {"clock", "transformer: a cap, in MHz"},
    {"power_limit", "transformer: a cap, in watts"},
});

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

}  // namespace

std::span<const EstimateColumn> estimate_columns() { return kColumns; }

Estimated estimate(std::string_view kind, const Cells& cells) {
  const Case given(cells);
  const Machine machine{given.gpu()};
  if (kind == "transformer") return estimate_transformer(cells, machine);
  const double time_us = kernel_ns(kind, given, machine) / kNsPerUs;
  const double bytes = element_bytes(given.dtype("dtype"));
  const Basis basis = kind == "collectives" ? basis_of_collective(*machine.gpu, bytes,
                                                                  given.maybe("nodes").value_or(1))
                                            : basis_of_kernel(*machine.gpu, bytes);
  const double spread =
      std::exp(basis == Basis::kValidated ? kFittedKernelUncertainty : kUnfittedKernelUncertainty);
  return {time_us, {time_us / spread, time_us * spread}, name_of(basis)};
}

}  // namespace ridgeline
