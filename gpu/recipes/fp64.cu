// Write 0.5F, not 0.5: one double literal makes the whole expression fp64
//
// All the data here is float, but `-0.5 * x` is a double, and so it calls the double `exp`. That
// takes more instructions, on units that are 2 to 64 times slower.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::fp64 {

constexpr int kCount = 1 << 24;
constexpr int kThreads = 256;
constexpr int kBumps = 32;

/// How far x is from the centre of one of a row of Gaussians.
__host__ __device__ float distance(float x, int bump) { return x - 0.125F * bump; }

__global__ void fp64_before(const float* in, float* out) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  float density = 0;
  for (int bump = 0; bump < kBumps; ++bump) {
    const float x = distance(in[i], bump);
    density += exp(-0.5 * x * x);
  }
  out[i] = density;
}

__global__ void fp64_after(const float* in, float* out) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  float density = 0;
  for (int bump = 0; bump < kBumps; ++bump) {
    const float x = distance(in[i], bump);
    density += expf(-0.5F * x * x);
  }
  out[i] = density;
}

void run(const Bench& bench) {
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-5, [&](size_t i) {
    double density = 0;
    for (int bump = 0; bump < kBumps; ++bump)
      density += std::exp(-0.5 * std::pow(distance(in[i], bump), 2));
    return density;
  });
  bench.compare(
      expected, out.get(),
      [&] { fp64_before<<<kCount / kThreads, kThreads>>>(in.get(), out.get()); },
      [&] { fp64_after<<<kCount / kThreads, kThreads>>>(in.get(), out.get()); });
}

}  // namespace ridgeline::recipes::fp64
