// Apply an MLP's bias and activation before the product leaves the registers
//
// As kernels of their own, the bias and the GELU each read and write the whole hidden layer. Inside
// the matrix product they cost a few instructions, and no memory traffic.

#include "recipes/gemm.cuh"

namespace ridgeline::recipes::fused_epilogue {

constexpr int kTokens = 16384;
constexpr int kModel = 1024;
constexpr int kHidden = 4096;
constexpr int kCount = kTokens * kHidden;
constexpr int kThreads = 256;

__host__ __device__ float gelu(float x) {
  float curve = x * (0.7978846F + 0.0356774F * x * x);
#ifdef __CUDA_ARCH__
  asm("tanh.approx.f32 %0, %0;" : "+f"(curve));  // about as precise as fp16
#else
  curve = std::tanh(curve);
#endif
  return 0.5F * x * (1 + curve);
}

struct alignas(16) Eight {
  half values[8];
};

__global__ void __launch_bounds__(kPanelThreads, 1)
    fused_epilogue_before(const __grid_constant__ Gemm<256> gemm) {
  gemm.run();
}

__global__ void fused_epilogue_before_bias(Eight* hidden, const Eight* bias) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  const Eight added = bias[i % (kHidden / 8)];
  Eight eight = hidden[i];
  for (int j = 0; j < 8; ++j) eight.values[j] += added.values[j];
  hidden[i] = eight;
}

__global__ void fused_epilogue_before_gelu(Eight* hidden) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  Eight eight = hidden[i];
  for (half& value : eight.values) value = gelu(value);
  hidden[i] = eight;
}

__global__ void __launch_bounds__(kPanelThreads, 1)
    fused_epilogue_after(const __grid_constant__ Gemm<256> gemm, const half* __restrict__ bias) {
  gemm.run([&](float sum, int column) { return gelu(sum + __half2float(bias[column])); });
}

void run(const Bench& bench) {
  const Random<half> in(kTokens * kModel, 1), weights(kHidden * kModel, 2, 0.125F),
      bias(kHidden, 3);
  const auto hidden = device_array<half>(kCount);
  const Expected expected(kCount, 5e-3, [&](size_t i) {
    return gelu(dot(kModel, in, i / kHidden * kModel, weights, i % kHidden * kModel) +
                bias[i % kHidden]);
  });
  const Gemm<256> gemm(bench, in.get(), weights.get(), hidden.get(), kTokens, kHidden, kModel);
  auto* eights = reinterpret_cast<Eight*>(hidden.get());
  const auto before = [&] {
    launch_gemm(bench, fused_epilogue_before, gemm);
    fused_epilogue_before_bias<<<kCount / 8 / kThreads, kThreads>>>(
        eights, reinterpret_cast<const Eight*>(bias.get()));
    fused_epilogue_before_gelu<<<kCount / 8 / kThreads, kThreads>>>(eights);
  };
  bench.compare(expected, hidden.get(), before,
                [&] { launch_gemm(bench, fused_epilogue_after, gemm, bias.get()); });
  bench.put_flop(2.0 * kCount * kModel, "fp16_tensor");
}

}  // namespace ridgeline::recipes::fused_epilogue
