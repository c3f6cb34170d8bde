// Let a thread have the registers it needs, even at the price of occupancy
//
// Each thread here works on 40 values. Launch bounds that ask for full occupancy allow it 32
// registers, and the rest spills to local memory, in the inner loop. `nvcc -Xptxas -v` shows it.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::spills {

constexpr int kSystems = 1 << 20;
constexpr int kValues = 40;
constexpr int kSteps = 128;
constexpr int kThreads = 256;

/// A ring of values, each of which feeds on the next.
__host__ __device__ inline void evolve(float (&values)[kValues]) {
  for (int step = 0; step < kSteps; ++step)
    for (int i = 0; i < kValues; ++i) values[i] += values[(i + 1) % kValues] * (1.0F / kSteps);
}

__device__ __forceinline__ void simulate(const float* in, float* out) {
  const size_t system = blockIdx.x * kThreads + threadIdx.x;
  float values[kValues];
  for (int i = 0; i < kValues; ++i) values[i] = in[i * kSystems + system];
  evolve(values);
  for (int i = 0; i < kValues; ++i) out[i * kSystems + system] = values[i];
}

__global__ void __launch_bounds__(kThreads, 8) spills_before(const float* in, float* out) {
  simulate(in, out);
}

__global__ void __launch_bounds__(kThreads) spills_after(const float* in, float* out) {
  simulate(in, out);
}

void run(const Bench& bench) {
  if (bench.device.maxThreadsPerMultiProcessor < 8 * kThreads)
    throw Unsupported("its SMs hold so few threads that full occupancy causes no spills");
  constexpr size_t kCount = size_t{kSystems} * kValues;
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-4, [&](size_t index) {
    float values[kValues];
    for (int i = 0; i < kValues; ++i) values[i] = in[i * kSystems + index % kSystems];
    evolve(values);
    return values[index / kSystems];
  });
  bench.compare(
      expected, out.get(),
      [&] { spills_before<<<kSystems / kThreads, kThreads>>>(in.get(), out.get()); },
      [&] { spills_after<<<kSystems / kThreads, kThreads>>>(in.get(), out.get()); });
  bench.put_flop(2.0 * kSteps * kCount, "fp32");
}

}  // namespace ridgeline::recipes::spills
