#include "job/ops/kernel_names.h"

#include <charconv>

#include "base/demangle.h"
#include "base/text.h"

namespace ridgeline {
namespace {

constexpr int kSkinnyTile = 16;

/// The first rule that matches wins. Add a library's kernels here, in lower case.
OpClass class_of(std::string_view name) {
  const auto has = [name](Words parts) { return contains_any(name, parts); };
  if (name.starts_with("memcpy")) {
    return has({"htod", "dtoh", "ptop"}) ? OpClass::kTransfer : OpClass::kCopy;
  }
  if (name.starts_with("memset")) return OpClass::kCopy;
  if (name.starts_with("triton_") && !name.starts_with("triton_tem")) return OpClass::kCompiled;
  if (has({"nccl",
           "rccl",
           "hccl",
           "msccl",
           "deep_ep",
           "nvshmem",
           "cross_device_reduce",
           "all_reduce",
           "allreduce",
           "all_gather",
           "allgather",
           "reduce_scatter",
           "reducescatter",
           "all_to_all",
           "alltoall",
           "quickreduce",
           "::internode::",
           "::intranode::",
           "::internode_ll::",
           "pplx::"})) {
    return OpClass::kCommunication;
  }
  if (has({"nchwtonhwc", "nhwctonchw", "batched_transpose", "addpadding", "tensortransform"})) {
    return OpClass::kCopy;
  }
  if (has({"multi_tensor_apply", "adam", "adagrad_update"})) return OpClass::kOptimizer;
  if (has({"reshape_and_cache", "catarray", "copy_kernel"})) return OpClass::kCopy;
  if (has({"elementwise_kernel"}) && !has({"gather", "index"})) return OpClass::kElementwise;
  if (has({"flash_", "fmha", "attention", "attn", "sdpa", "batchdecode", "batchprefill",
           "_fwd_kernel_stage", "_fwd_grouped_kernel", "mla_decode"}))
    return OpClass::kAttention;
  if (has({"splitkreduce", "finalize_matmul"})) return OpClass::kReduction;
  if (has({"fprop", "dgrad", "wgrad", "winograd", "convol", "conv_", "conv2d", "scudnn", "igemm_",
           "hcudnn", "conv<"})) {
    return OpClass::kConvolution;
  }
  if (has({"gemm", "gemv", "nvjet", "cijk_", "matmul", "triton_tem", "bmm_", "wvsplitk",
           "fused_moe_kernel", "marlin", "machete", "fmoe_"})) {
    return OpClass::kGemm;
  }
  if (has({"softmax"})) return OpClass::kSoftmax;
  if (has({"norm", "bn_fw", "bn_bw", "gammabeta", "moments"})) return OpClass::kNorm;
  if (has({"embedding", "gather", "scatter", "index"}) && !has({"rotary"})) {
    return OpClass::kEmbedding;
  }
  if (has({"pool_", "pool2d", "pooling", "_pool"})) return OpClass::kPooling;
  if (has({"loss", "cross_entropy"})) return OpClass::kLoss;
  if (has({"reduce", "scan", "sort", "topk"})) return OpClass::kReduction;
  if (has({"elementwise", "eigenmetakernel", "fillphilox", "dropout", "rotary", "_and_mul", "quant",
           "subtensorop", "_fusion", "wrapped_"})) {
    return OpClass::kElementwise;
  }
  return OpClass::kOther;
}

Dtype dtype_of(std::string_view name) {
  const auto has = [name](Words parts) { return contains_any(name, parts); };
  if (has({"e4m3", "e5m2", "fp8", "_qq"})) return Dtype::kFp8;
  if (has({"bfloat16", "bf16", "_tst_", "_bbs_", "opaquetype<2"})) return Dtype::kBf16;
  if (has({"half", "f16", "fp16", "hgemm", "h884", "h1688", "h16816", "_hsh_", "_hhs_"})) {
    return Dtype::kFp16;
  }
  if (has({"dgemm", "opaquetype<8"})) return Dtype::kFp64;
  return has({"float", "f32", "sgemm", "s1688", "opaquetype<4"}) ? Dtype::kFp32 : Dtype::kUnknown;
}

std::optional<bool> tensor_core_use(std::string_view name) {
  const auto has = [name](Words parts) { return contains_any(name, parts); };
  if (has({"ffma", "simt", "sgemm", "gemv", "depthwise", "_grouped_direct", "c1_k1"})) return false;
  if (has({"tensorop", "wmma", "gmma", "nvjet",  "xmma",     "hmma",    "imma", "tf32",
           "s884",     "h884", "1688", "16816",  "flash_",   "fmha",    "sdpa", "_mi16",
           "_mi32",    "xdl",  "mfma", "igemm_", "attn_fwd", "tinygemm"})) {
    return true;
  }
  if (has({"scudnn", "dgrad_engine", "dgrad2d", "wgrad_alg", "winograd"})) return false;
  return std::nullopt;
}

/// Libraries name their tile, as in nvjet_tst_64x8_64x16 or Cijk_..._MT16x16x256.
bool has_skinny_tile(std::string_view name) {
  for (size_t x = name.find('x', 1); x != std::string_view::npos; x = name.find('x', x + 1)) {
    size_t start = x;
    while (start > 0 && is_digit(name[start - 1])) --start;
    int rows = 0;
    int columns = 0;
    std::from_chars(name.data() + start, name.data() + x, rows);
    std::from_chars(name.data() + x + 1, name.data() + name.size(), columns);
    if (rows > 0 && columns > 0) return std::min(rows, columns) <= kSkinnyTile;
  }
  return false;
}

bool is_name_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// The first identifier among template arguments that is neither plumbing nor a type.
std::string_view telling_identifier(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t start = at;
    while (at < text.size() && is_name_letter(text[at])) ++at;
    const std::string_view word = text.substr(start, at - start);
    const bool is_scope = text.substr(at).starts_with("::");
    const bool is_architecture = word.starts_with("gfx");  // as Composable Kernel's first is
    if (word.size() < 6 || is_digit(word[0]) || is_scope || is_architecture) continue;
    if (!contains_any(word, {"gpu_kernel", "TensorIterator", "UnaryFunctor", "BinaryFunctor",
                             "ReduceOp", "func_wrapper", "Metadata", "BFloat16", "double",
                             "unsigned", "operator", "lambda"})) {
      return word;
    }
  }
  return {};
}

}  // namespace

KernelTraits kernel_traits(std::string_view name) {
  const std::string lower = lower_case(name);
  KernelTraits traits{class_of(lower), dtype_of(lower)};
  if (is_matrix_class(traits.op_class)) {
    traits.uses_tensor_cores = tensor_core_use(lower);
    traits.is_skinny =
        contains_any(lower, {"gemv", "wvsplitk", "decode", "paged_attention", "splitkv",
                             "attention_3d", "kernel_stage", "depthwise"}) ||
        (traits.op_class == OpClass::kGemm && has_skinny_tile(lower));
  }
  traits.is_quantised =
      contains_any(lower, {"e4m3", "e5m2", "e2m1", "fp8_", "_fp8", "fp4", "int4", "int8", "marlin",
                           "machete", "awq", "gptq", "a8w8", "w4a16", "_qq", "_f8"});
  traits.runs_experts =
      contains_any(lower, {"moe", "matmul_ogs", "grouped", "groupproblemshape", "mxe2m1"});
  traits.samples = contains_any(lower, {"argmaxops", "samplingfromprob", "gumbel"});
  traits.is_winograd = contains(lower, "winograd");
  traits.changes_layout = contains_any(lower, {"nchwtonhwc", "nhwctonchw", "batched_transpose"});
  traits.is_strided = contains(lower, "elementwise_kernel") && !contains(lower, "vectorized_");
  if (traits.op_class == OpClass::kTransfer) {
    traits.is_pageable_copy = contains(lower, "pageable");
    traits.is_upload = contains(lower, "htod");
  }
  return traits;
}

namespace {

/// A function's bare name, and its template arguments and parameters.
std::pair<std::string, std::string> parts_of(std::string_view name) {
  std::string text = demangled(name);
  for (const std::string_view anonymous : {"(anonymous namespace)::", "<unnamed>::"}) {
    for (size_t at = text.find(anonymous); at != std::string::npos; at = text.find(anonymous, at))
      text.erase(at, anonymous.size());
  }
  std::string_view rest = text;
  if (const size_t type = rest.find(">::type "); type != std::string_view::npos) {
    rest.remove_prefix(type);  // a return type of std::enable_if
  }
  const size_t end = std::min(rest.find_first_of("<("), rest.size());
  const size_t scope = rest.substr(0, end).find_last_of(": ");
  const size_t start = scope == std::string_view::npos || end == rest.size() ? 0 : scope + 1;
  if (start == end) return {text, ""};
  return {std::string(rest.substr(start, end - start)), std::string(rest.substr(end))};
}

}  // namespace

std::string function_name(std::string_view name) { return parts_of(name).first; }

std::string short_kernel_name(std::string_view name) {
  if (name.starts_with("Memcpy") || name.starts_with("Memset")) return std::string(name);
  const auto [base, arguments] = parts_of(name);
  const bool is_wrapper =
      is_one_of(base, {"Kernel", "Kernel2", "kernel", "device_kernel", "kentry"});
  const bool is_generic =
      contains_any(base, {"elementwise", "reduce_kernel", "multi_tensor_apply"});
  const std::string_view inner = is_wrapper || is_generic ? telling_identifier(arguments) : "";
  if (inner.empty()) return base;
  return is_wrapper ? std::string(inner) : base + "<" + std::string(inner) + ">";
}

}  // namespace ridgeline
