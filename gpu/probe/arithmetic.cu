// Peak arithmetic on the CUDA cores and the tensor cores: in a burst from a rested card, and
// sustained, once the power limit has set the clock.

#include <cuda_fp16.h>

#include <thread>

#include "probe/tensor_ops.cuh"

namespace ridgeline::probe {
namespace {

constexpr int kThreads = 256;
constexpr double kLaunchSeconds = 2e-3;

/// Eight independent chains of fused multiply-adds, which hide the instruction's latency.
template <typename T, int kLanes = 1>
struct Fma {
  static constexpr int kChains = 8;
  static constexpr double kFlop = 2.0 * kChains * kLanes;
  T factor = from(0.5F + scramble(threadIdx.x) * 1e-10F);
  T sums[kChains];

  __device__ Fma() {
    for (int i = 0; i < kChains; ++i) sums[i] = from(static_cast<float>(i));
  }
  __device__ static T from(float value) {
    if constexpr (kLanes == 2) {
      return __float2half2_rn(value);
    } else {
      return value;
    }
  }
  __device__ void step() {
#pragma unroll
    for (T& sum : sums) {
      if constexpr (kLanes == 2) {
        sum = __hfma2(sum, factor, factor);
      } else {
        sum = fma(sum, factor, factor);
      }
    }
  }
};

template <typename Step>
__global__ void __launch_bounds__(kThreads) repeat(int times, void* never_written) {
  Step state;
#pragma unroll 16
  for (int i = 0; i < times; ++i) state.step();
  if (never_written != nullptr) *static_cast<Step*>(never_written) = state;  // keeps the work alive
}

template <typename Step>
void probe_rate(const Bench& bench, const std::string& name) {
  int resident = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, repeat<Step>, kThreads, 0));
  const int blocks = resident * bench.device.multiProcessorCount;
  int times = 256;
  const auto launch = [&] { repeat<Step><<<blocks, kThreads>>>(times, nullptr); };
  while (times < (1 << 24) && least_of(2, [&] { return gpu_seconds(1, launch); }) < kLaunchSeconds)
    times *= 2;
  const double tflop = Step::kFlop * times * blocks * kThreads / 1e12;

  const double burst_seconds = least_of(5, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(40));
    return gpu_seconds(1, launch);
  });
  const int in_half_a_second = 1 + static_cast<int>(0.5 / burst_seconds);
  gpu_seconds(in_half_a_second, launch);
  const double sustained_seconds = gpu_seconds(in_half_a_second, launch);
  bench.put(name + "_burst_tflops", tflop / std::min(burst_seconds, sustained_seconds));
  bench.put(name + "_sustained_tflops", tflop / sustained_seconds);
}

template <Type kType>
void probe_tensor_rate(const Bench& bench, const std::string& name) {
  bench.device.major == 9 ? probe_rate<WarpGroupMma<kType>>(bench, name)
                          : probe_rate<WarpMma<kType>>(bench, name);
}

}  // namespace

void probe_arithmetic(const Bench& bench) {
  probe_rate<Fma<double>>(bench, "fp64");
  probe_rate<Fma<float>>(bench, "fp32");
  probe_rate<Fma<__half2, 2>>(bench, "fp16");
  // Older tensor cores lack these instructions, and Blackwell's largest need others for their peak.
  const int capability = 10 * bench.device.major + bench.device.minor;
  if (capability < 80 || bench.device.major == 10) return;
  if (capability == 80) probe_rate<WarpMmaFp64<false>>(bench, "fp64_tensor");
  if (capability == 90) probe_rate<WarpMmaFp64<true>>(bench, "fp64_tensor");
  probe_tensor_rate<Type::kTf32>(bench, "tf32_tensor");
  probe_tensor_rate<Type::kFp16>(bench, "fp16_tensor");
  probe_tensor_rate<Type::kBf16>(bench, "bf16_tensor");
  probe_tensor_rate<Type::kInt8>(bench, "int8_tensor");
  if (capability == 90 || (capability >= 89 && CUDART_VERSION >= 12040))
    probe_tensor_rate<Type::kFp8>(bench, "fp8_tensor");
}

}  // namespace ridgeline::probe
