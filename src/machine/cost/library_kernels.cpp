#include "machine/cost/library_kernels.h"

#include <cmath>

#include "base/text.h"
#include "machine/cost/family.h"
#include "machine/cost/kernel_time.h"
#include "machine/cost/matrix_time.h"
#include "machine/cost/streaming_time.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

std::string_view stem_of(const Work& work, const Gpu& gpu) {
  const bool on_tensor_cores = tensor_flop_per_ns(gpu, work.dtype) > 0;
  switch (work.op_class) {
    case OpClass::kGemm: return on_tensor_cores ? "gemm_tensorop" : "gemm_simt";
    case OpClass::kConvolution:
      if (is_depthwise(work)) return "conv2d_depthwise";
      return on_tensor_cores ? "conv2d_tensorop" : "conv2d_simt";
    case OpClass::kAttention: return "sdpa";
    case OpClass::kNorm: return "norm";
    case OpClass::kSoftmax: return "softmax";
    case OpClass::kReduction: return "reduce";
    case OpClass::kEmbedding: return "index";
    case OpClass::kPooling: return "pooling";
    case OpClass::kLoss: return "loss";
    case OpClass::kOptimizer: return "multi_tensor_apply";
    case OpClass::kCopy: return work.is_strided ? "elementwise_kernel_copy_kernel" : "copy_kernel";
    default: return work.is_strided ? "elementwise_kernel" : "vectorized_elementwise_kernel";
  }
}

std::string name_of(std::string_view stem, Dtype dtype) {
  const bool is_single = dtype == Dtype::kFp32 || dtype == Dtype::kTf32;
  return "simulated_" + std::string(stem) + "_" +
         std::string(is_single ? "f32" : dtype_name(dtype));
}

using Kernels = std::vector<LibraryKernel>;

/// Builds the kernels of one op. Its numbers were read from traces on an H100.
class Launcher {
 public:
  Launcher(const OpFacts& op, const Work& work, const Gpu& gpu, const Constants& constants)
      : op_(op),
        work_(work),
        gpu_(gpu),
        constants_(constants),
        main_{name_of(stem_of(work, gpu), work.dtype), kernel_time_ns(work, 1, gpu, constants)} {}

  Kernels kernels() const {
    if (work_.op_class == OpClass::kCompiled) return {{std::string(op_.name), main_.ns}};
    if (op_.name.starts_with("_cudnn_rnn") && op_.tensor(4) != nullptr) return recurrent();
    if (op_.name.starts_with("nll_loss")) return one_block_over(work_.flop, 4);
    if (op_.name.ends_with("dense_backward")) return table_gradient();
    if (op_.name.starts_with("_embedding_bag") && work_.op_class == OpClass::kEmbedding)
      return sum_of_rows();
    switch (work_.op_class) {
      case OpClass::kGemm: return matmul();
      case OpClass::kConvolution: return convolution();
      case OpClass::kAttention: return attention();
      case OpClass::kOptimizer: return over_lists();
      default: return {main_};
    }
  }

 private:
  LibraryKernel pass_over(std::string_view stem, double bytes) const {
    return {name_of(stem, work_.dtype), constants_.kernel_floor_ns + constants_.strided_floor_ns +
                                            moving_ns(bytes, gpu_, constants_)};
  }

  Kernels one_block_over(double items, double item_ns) const {
    return {{main_.name, main_.ns + constants_.strided_floor_ns + items * item_ns}};
  }

  /// A deep matmul with few tiles is split, and its parts are then added.
  Kernels matmul() const {
    constexpr double kMinSplit = 4096;
    const Matmul& p = work_.matmul;
    const double tiles = p.batch * std::ceil(p.m / 128) * std::ceil(p.n / 128);
    if (p.k < kMinSplit || 2 * tiles > gpu_.sms || p.m <= 16) return {main_};
    const double splits = std::min(gpu_.sms / tiles, p.k / kMinSplitDepth);
    return {main_, pass_over("splitkreduce", 2 * splits * p.batch * p.m * p.n * sizeof(float))};
  }

  LibraryKernel change_of_layout(std::string_view stem, const Operand& operand) const {
    constexpr double kCycles = 0.4;
    constexpr double kWeightCycles = 1.4;  // a filter's rows are short
    LibraryKernel kernel = pass_over(stem, 2 * operand.bytes());
    const double cycles = operand.elements * (operand.is_weight ? kWeightCycles : kCycles);
    kernel.ns = std::max(kernel.ns, constants_.kernel_floor_ns + cycles / sm_cycles_per_ns(gpu_));
    return kernel;
  }

  /// Tensor cores need channels last. In NCHW every operand of each matmul is turned round, unless
  /// a 1 x 1 filter makes it a plain matmul.
  Kernels convolution() const {
    if (is_depthwise(work_)) return {main_};
    const bool has_two = work_.is_backward && work_.writes.size() > 1;
    Kernels kernels(has_two ? 2 : 1, {main_.name, main_.ns});
    for (LibraryKernel& kernel : kernels)
      kernel.ns = has_two ? (main_.ns + constants_.matrix_floor_ns) / 2 : main_.ns;
    if (work_.is_backward && work_.writes.back().is_weight)
      kernels.push_back(pass_over("splitkreduce", 4 * work_.writes.back().bytes()));

    const double stride = op_.value(work_.is_backward ? 4 : 3, 0, 1);
    if (work_.is_channels_last || tensor_flop_per_ns(gpu_, work_.dtype) == 0 ||
        (work_.taps == 1 && stride == 1) || (has_few_channels(work_) && !work_.is_backward))
      return kernels;
    Kernels before;
    for (const Operand& read : work_.reads) before.push_back(change_of_layout("nchwtonhwc", read));
    if (has_two) before.push_back(before.front());
    for (const Operand& write : work_.writes)
      kernels.push_back(change_of_layout("nhwctonchw", write));
    kernels.insert(kernels.begin(), before.begin(), before.end());
    return kernels;
  }

  Kernels attention() const {
    LibraryKernel fused = main_;
    // PyTorch's own kernels do not use the instructions that came with Hopper.
    constexpr double kOlderKernelStretch = 1.6;
    if (is_half(work_.dtype) && !contains(op_.name, "cudnn") && compute_capability(gpu_) >= 9 &&
        work_.matmul.m > 16)
      fused.ns *= kOlderKernelStretch;
    if (!work_.is_backward) return {fused};
    // The queries' gradient is summed in fp32, and then narrowed.
    const double result_bytes = work_.reads[0].bytes();
    return {pass_over("reduce", 4 * result_bytes), fused,
            pass_over("copy_kernel", 3 * result_bytes)};
  }

  /// Each block takes a chunk of one tensor, and a launch has room for only so many of each.
  Kernels over_lists() const {
    constexpr double kChunkElements = 65'536;
    constexpr double kChunkNs = 10'000;
    constexpr double kMaxBlocks = 320;
    constexpr double kMaxTensors = 110;
    double blocks = 0;
    double largest = 0;
    const std::vector<Tensor>& tensors = op_.arguments[0].tensors;
    for (const Tensor& tensor : tensors) {
      blocks += std::ceil(tensor.elements() / kChunkElements);
      largest = std::max(largest, tensor.elements());
    }
    const double lists = static_cast<double>(std::max<size_t>(1, work_.reads.size()));
    const double launches =
        std::ceil(std::max({1.0, blocks / kMaxBlocks,
                            static_cast<double>(tensors.size()) * std::sqrt(lists) / kMaxTensors}));
    const double min_ns =
        constants_.kernel_floor_ns + kChunkNs * std::min(1.0, largest / kChunkElements);
    return Kernels(static_cast<size_t>(launches),
                   {main_.name, overlapped(main_.ns / launches, min_ns, 3)});
  }

  /// Rows that the cache holds still take their instructions, each time that they are picked.
  Kernels sum_of_rows() const {
    constexpr double kCycles = 0.6;
    const double picked = op_.tensor(1)->elements() * op_.tensor(0)->dim(-1);
    return {{main_.name, std::max(main_.ns, picked * kCycles / sm_cycles_per_ns(gpu_))}};
  }

  /// Few indices are summed by one kernel. Many are sorted first, in many short ones.
  Kernels table_gradient() const {
    constexpr double kMaxUnsorted = 3072;
    constexpr size_t kSortingKernels = 26;
    constexpr double kSortingKernelNs = 4000;
    const double indices = op_.tensor(1) == nullptr ? 0 : op_.tensor(1)->elements();
    if (indices <= kMaxUnsorted) return one_block_over(indices, 40);
    Kernels kernels(kSortingKernels, {name_of("sort", Dtype::kInt64), kSortingKernelNs});
    kernels.insert(kernels.end(), 2, {main_.name, 2 * main_.ns});
    return kernels;
  }

  /// Each layer multiplies all of its input at once, and then its state once for each token.
  Kernels recurrent() const {
    constexpr double kStepNs = 5500;
    constexpr double kCellNs = 2000;
    constexpr double kMaxSteps = 20'000;
    const Tensor& state = *op_.tensor(4);
    const Matmul& whole = work_.matmul;
    const double layers = std::max(1.0, state.dim(0));
    const double batch = std::max(1.0, state.dim(1));
    const double hidden = state.dim(2);
    const auto matmul_ns = [&](double m, double n, double k) {
      const Matmul matmul{1, m, 8 * std::ceil(n / 8), 8 * std::ceil(k / 8)};
      const Work work{OpClass::kGemm,         work_.dtype,
                      matmul.flop(),          {{m * k, work_.dtype}, {n * k, work_.dtype}},
                      {{m * n, work_.dtype}}, matmul};
      return kernel_time_ns(work, 1, gpu_, constants_);
    };
    // The backward pass has a matmul for the inputs' gradient, and two for those of the weights.
    const double depth = std::max(1.0, whole.k / layers - hidden);
    const double at_once_ns =
        matmul_ns(whole.m, whole.n, work_.is_backward ? 2 * depth + hidden : depth);
    const double steps = layers * std::ceil(whole.m / batch);
    const double shown = std::min(steps, kMaxSteps);
    const double step_ns =
        (kStepNs + matmul_ns(batch, whole.n, hidden)) * (work_.is_backward ? 1.6 : 1);
    const double cell_ns =
        kCellNs + moving_ns(3 * batch * whole.n * element_bytes(work_.dtype), gpu_, constants_);
    Kernels kernels(static_cast<size_t>(layers), {main_.name, 3 * at_once_ns});
    // cuDNN gives each layer a stream, so the steps of one partly hide those of the next.
    const double weight = steps / shown * (layers > 1 ? 0.8 : 1);
    for (size_t step = 0; step < static_cast<size_t>(shown); ++step) {
      kernels.push_back({main_.name, step_ns * weight});
      kernels.push_back({name_of("elementwise_cell", work_.dtype), cell_ns * weight});
    }
    return kernels;
  }

  const OpFacts& op_;
  const Work& work_;
  const Gpu& gpu_;
  const Constants& constants_;
  LibraryKernel main_;
};

}  // namespace

std::vector<LibraryKernel> library_kernels(const OpFacts& op, const Work& work, const Gpu& gpu,
                                           const Constants& constants) {
  return Launcher(op, work, gpu, constants).kernels();
}

double transfer_ns(double bytes, bool is_pinned, const Gpu& gpu) {
  // Read from traces on an H100. The driver stages pageable memory through a buffer of its own.
  constexpr double kStagingBytesPerNs = 6;
  return kCopyFloorNs + bytes / (is_pinned ? pcie_bytes_per_ns(gpu) : kStagingBytesPerNs);
}

}  // namespace ridgeline
