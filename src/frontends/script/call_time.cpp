#include <fmt/core.h>

#include "base/text.h"
#include "frontends/script/op_log.h"
#include "machine/cost/constants.h"
#include "machine/cost/engines.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

OpFacts op_facts_of(const LoggedCall& call) {
  std::string packed;
  pack_inputs(call.inputs, packed);
  return {without_prefix(call.name, "aten::"), unpack_inputs(packed), call.dtype};
}

void time_kernels(LoggedCall& call, const Gpu& gpu) {
  const OpFacts op = op_facts_of(call);
  Work work = model_op(op);
  if (!work.is_modelled())
    work = {OpClass::kOther, call.dtype, 0, {{call.bytes / element_bytes(call.dtype), call.dtype}}};
  if (work.dtype == Dtype::kUnknown) work.dtype = Dtype::kFp32;
  if (work.dtype == Dtype::kFp32 && call.allows_tf32 && tensor_flop_per_ns(gpu, Dtype::kTf32) > 0)
    work.dtype = Dtype::kTf32;
  work.is_strided = call.is_strided;

  call.kernels = library_kernels(op, work, gpu, {});
  if (call.kind == "copy") call.kernels[0].name = "Memcpy DtoD (Device -> Device)";
  if (work.op_class == OpClass::kGemm) call.host_ns += kCublasHostNs;
  if (contains_any(op.name, {"cudnn", "convolution", "attention"})) call.host_ns += kCudnnHostNs;
  call.host_ns += kFurtherKernelHostNs * static_cast<double>(call.kernels.size() - 1);
  call.host_ns += call.plan_share * kAttentionPlanNs;
  for (const Argument& argument : op.arguments) {
    if (argument.is_list)
      call.host_ns += kListItemHostNs * static_cast<double>(argument.tensors.size());
  }
}

}  // namespace

Work work_of(const LoggedCall& call) { return model_op(op_facts_of(call)); }

void time_call(LoggedCall& call, const Gpu& gpu) {
  call.host_ns = call.kind == "collective" ? kCollectiveHostNs : kDispatchHostNs;
  if (call.kind == "collective") {
    const Platform platform({gpu}, usual_cluster(gpu), Engine::kFsdp);
    const Collective op = collective_in(call.name).value_or(Collective::kSendRecv);
    call.kernels = {
        {fmt::format("simulated_nccl_{}", without_prefix(call.name, "nccl:")),
         platform.kernels().collective_ns(op, call.bytes, group_on(platform.cluster, call.ranks))}};
  } else if (is_one_of(call.kind, {"upload", "download"})) {
    const char* host = call.is_pinned ? "Pinned" : "Pageable";
    call.host_ns += kTransferHostNs;
    call.kernels = {{call.kind == "upload" ? fmt::format("Memcpy HtoD ({} -> Device)", host)
                                           : fmt::format("Memcpy DtoH (Device -> {})", host),
                     transfer_ns(call.bytes, call.is_pinned, gpu)}};
  } else {
    time_kernels(call, gpu);
  }
}

}  // namespace ridgeline
