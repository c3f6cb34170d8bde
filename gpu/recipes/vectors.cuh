#pragma once

// 16-byte accesses, and sums across threads.

namespace ridgeline::recipes {

constexpr unsigned kAllLanes = 0xFFFFFFFF;

__host__ __device__ inline float4* as_float4(float* data) {
  return reinterpret_cast<float4*>(data);
}
__host__ __device__ inline const float4* as_float4(const float* data) {
  return reinterpret_cast<const float4*>(data);
}

__device__ inline float4 add(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ inline float4 scale(float4 a, float by) {
  return {a.x * by, a.y * by, a.z * by, a.w * by};
}
__device__ inline float inner(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

/// The sum over each group of kLanes neighbours, for all of them.
template <int kLanes = 32>
__device__ float warp_sum(float value) {
  for (int apart = kLanes / 2; apart > 0; apart /= 2)
    value += __shfl_xor_sync(kAllLanes, value, apart);
  return value;
}

template <int kLanes = 32>
__device__ float warp_max(float value) {
  for (int apart = kLanes / 2; apart > 0; apart /= 2)
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, apart));
  return value;
}

/// The sum over the block, for every thread. It is also a barrier, and two calls need another one
/// between them.
template <int kThreads>
__device__ float block_sum(float value) {
  __shared__ float warp_sums[kThreads / 32];
  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (const float part : warp_sums) sum += part;
  return sum;
}

}  // namespace ridgeline::recipes
