// Textbook faults and their cures, written apart from the recipes, for scoring the findings. Each
// pair is FAULT__VARIANT_before and _after. Only their counters matter, so no result is checked.

#include <cuda_fp16.h>
#include <mma.h>

#include <cstdio>

#define KERNEL extern "C" __global__ void

constexpr int kCount = 1 << 25;
constexpr int kSide = 4096;
constexpr int kProduct = 2048;

__device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ int threads() { return gridDim.x * blockDim.x; }
__device__ int column() { return thread(); }
__device__ int row() { return blockIdx.y * blockDim.y + threadIdx.y; }

__device__ float iterate(float x, int times, float factor = 0.999F) {
  for (int i = 0; i < times; ++i) x = fmaf(x, factor, 0.5F);
  return x;
}

KERNEL fill(float* data) { data[thread()] = (thread() * 2654435761U >> 8) / 16777216.0F; }

KERNEL uncoalesced__add_before(const float* a, float* b) {
  b[column() * kSide + row()] += a[column() * kSide + row()];
}
KERNEL uncoalesced__add_after(const float* a, float* b) {
  b[row() * kSide + column()] += a[row() * kSide + column()];
}
KERNEL uncoalesced__fields_before(const float* a, float* b) { b[thread()] = 2 * a[8 * thread()]; }
KERNEL uncoalesced__fields_after(const float* a, float* b) { b[thread()] = 2 * a[thread()]; }
KERNEL uncoalesced__chunks_before(const float* a, float* b) {
  for (int i = 0; i < 32; ++i) b[thread() * 32 + i] = a[thread() * 32 + i] + 1;
}
KERNEL uncoalesced__chunks_after(const float* a, float* b) {
  for (int i = 0; i < 32; ++i) b[i * threads() + thread()] = a[i * threads() + thread()] + 1;
}

template <int kPitch>
__device__ void transpose(const float* a, float* b) {
  __shared__ float tile[32][kPitch];
  const int x = blockIdx.x * 32;
  const int y = blockIdx.y * 32;
  for (int i = threadIdx.y; i < 32; i += blockDim.y)
    tile[i][threadIdx.x] = a[(y + i) * kSide + x + threadIdx.x];
  __syncthreads();
  for (int i = threadIdx.y; i < 32; i += blockDim.y)
    b[(x + i) * kSide + y + threadIdx.x] = tile[threadIdx.x][i];
}
KERNEL bank_conflicts__transpose_before(const float* a, float* b) { transpose<32>(a, b); }
KERNEL bank_conflicts__transpose_after(const float* a, float* b) { transpose<33>(a, b); }

template <int kPitch>
__device__ void sum_rows(const float* a, float* b) {
  __shared__ float rows[256 * kPitch];
  for (int i = 0; i < 8; ++i) rows[i * 256 + threadIdx.x] = a[i * threads() + thread()];
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 64; ++i)
    sum += static_cast<volatile float*>(rows)[threadIdx.x * kPitch + i % 8];
  b[thread()] = sum;
}
KERNEL bank_conflicts__rows_before(const float* a, float* b) { sum_rows<8>(a, b); }
KERNEL bank_conflicts__rows_after(const float* a, float* b) { sum_rows<9>(a, b); }

template <typename T, int kTile>
__device__ void tiled_product(const T* a, const T* b, T* c) {
  __shared__ T left[kTile][kTile];
  __shared__ T right[kTile][kTile];
  T sum = 0;
  for (int k = 0; k < kProduct; k += kTile) {
    left[threadIdx.y][threadIdx.x] = a[row() * kProduct + k + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(k + threadIdx.y) * kProduct + column()];
    __syncthreads();
    for (int i = 0; i < kTile; ++i) sum += left[threadIdx.y][i] * right[i][threadIdx.x];
    __syncthreads();
  }
  c[row() * kProduct + column()] = sum;
}
KERNEL no_reuse__product_before(const float* a, float* c) {
  const float* b = a + kProduct * kProduct;
  float sum = 0;
  for (int k = 0; k < kProduct; ++k) sum += a[row() * kProduct + k] * b[k * kProduct + column()];
  c[row() * kProduct + column()] = sum;
}
KERNEL no_reuse__product_after(const float* a, float* c) {
  tiled_product<float, 32>(a, a + kProduct * kProduct, c);
}

KERNEL no_tensor_cores__product_before(const half* a, half* c) {
  tiled_product<half, 32>(a, a + kProduct * kProduct, c);
}
KERNEL no_tensor_cores__product_after(const half* a, half* c) {
  using namespace nvcuda::wmma;
  const half* b = a + kProduct * kProduct;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, half> sum;
  fill_fragment(sum, 0);
  const int x = column() / 32 * 16;
  const int y = row() * 16;
  for (int k = 0; k < kProduct; k += 16) {
    load_matrix_sync(left, a + y * kProduct + k, kProduct);
    load_matrix_sync(right, b + k * kProduct + x, kProduct);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c + y * kProduct + x, sum, kProduct, mem_row_major);
}

KERNEL atomics__sum_before(const float* a, float* b) { atomicAdd(b, a[thread()]); }
KERNEL atomics__sum_after(const float* a, float* b) {
  float sum = a[thread()];
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_down_sync(~0U, sum, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(b, sum);
}
KERNEL atomics__histogram_before(const float* a, int* bins) {
  for (int i = thread(); i < kCount / 4; i += threads())
    atomicAdd(bins + static_cast<int>(a[i] * 255), 1);
}
KERNEL atomics__histogram_after(const float* a, int* bins) {
  __shared__ int own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = thread(); i < kCount / 4; i += threads())
    atomicAdd(own + static_cast<int>(a[i] * 255), 1);
  __syncthreads();
  atomicAdd(bins + threadIdx.x, own[threadIdx.x]);
}

__device__ float branch(int way, float x) {
  if (way == 0) return iterate(x, 256);
  for (int i = 0; i < 256; ++i) x = way == 1 ? x * 1.001F : x;
  if (way == 2) {
    for (int i = 0; i < 256; ++i) x = fmaf(x, x, -0.3F);
  } else if (way == 3) {
    for (int i = 0; i < 256; ++i) x = fmaf(x, -x, 0.7F);
  }
  return x;
}
KERNEL divergence__switch_before(const float* a, float* b) {
  b[thread()] = branch(threadIdx.x % 4, a[thread()]);
}
KERNEL divergence__switch_after(const float* a, float* b) {
  b[thread()] = branch(threadIdx.x / 32 % 4, a[thread()]);
}
KERNEL divergence__trips_before(const float* a, float* b) {
  b[thread()] = iterate(a[thread()], threadIdx.x % 32 * 32);
}
KERNEL divergence__trips_after(const float* a, float* b) {
  b[thread()] = iterate(a[thread()], blockIdx.x % 32 * 32);
}

__device__ void mix(const float* a, float* b) {
  float held[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) held[i] = a[i * threads() + thread()];
#pragma unroll 1
  for (int round = 0; round < 16; ++round) {
#pragma unroll
    for (int i = 0; i < 64; ++i) held[i] = fmaf(held[i], 0.5F, held[(i + 17) % 64]);
  }
#pragma unroll
  for (int i = 0; i < 64; ++i) b[i * threads() + thread()] = held[i];
}
KERNEL __launch_bounds__(256, 8) spills__bounds_before(const float* a, float* b) { mix(a, b); }
KERNEL spills__bounds_after(const float* a, float* b) { mix(a, b); }

__device__ void scale(const float* a, float* b) { b[thread()] = 2 * a[thread()] + b[thread()]; }
KERNEL low_occupancy__stream_before(const float* a, float* b) { scale(a, b); }
KERNEL low_occupancy__stream_after(const float* a, float* b) { scale(a, b); }
KERNEL low_occupancy__chain_before(const float* a, float* b) {
  b[thread()] = iterate(a[thread()], 512);
}
KERNEL low_occupancy__chain_after(const float* a, float* b) {
  b[thread()] = iterate(a[thread()], 512);
}
KERNEL block_size__eight_before(const float* a, float* b) { scale(a, b); }
KERNEL block_size__eight_after(const float* a, float* b) { scale(a, b); }
KERNEL block_size__warp_before(const float* a, float* b) { scale(a, b); }
KERNEL block_size__warp_after(const float* a, float* b) { scale(a, b); }

__device__ void stride(const float* a, float* b, int times) {
  for (int i = thread(); i < kCount / 4; i += threads()) b[i] = iterate(a[i], times);
}
KERNEL small_grid__stream_before(const float* a, float* b) { stride(a, b, 1); }
KERNEL small_grid__stream_after(const float* a, float* b) { stride(a, b, 1); }
KERNEL small_grid__chain_before(const float* a, float* b) { stride(a, b, 128); }
KERNEL small_grid__chain_after(const float* a, float* b) { stride(a, b, 128); }
KERNEL tail__one_more_before(const float* a, float* b) { stride(a, b, 512); }
KERNEL tail__one_more_after(const float* a, float* b) { stride(a, b, 512); }
KERNEL tail__whole_sm_before(const float* a, float* b) { stride(a, b, 512); }
KERNEL tail__whole_sm_after(const float* a, float* b) { stride(a, b, 512); }

template <typename T>
__device__ void polynomial(const float* a, float* b) {
  float x = a[thread()];
  for (int i = 0; i < 64; ++i) x = x * static_cast<T>(0.999) + static_cast<T>(0.1);
  b[thread()] = x;
}
KERNEL fp64__literals_before(const float* a, float* b) { polynomial<double>(a, b); }
KERNEL fp64__literals_after(const float* a, float* b) { polynomial<float>(a, b); }
KERNEL fp64__functions_before(const float* a, float* b) {
  b[thread()] = exp(sin(1.0 * a[thread()])) / 3.0;
}
KERNEL fp64__functions_after(const float* a, float* b) {
  b[thread()] = expf(sinf(a[thread()])) / 3;
}

namespace {

struct Shape {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
};

void* input = nullptr;
void* output = nullptr;

template <typename In, typename Out>
void launch(void (*kernel)(const In*, Out*), Shape shape) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes);
  kernel<<<shape.grid, shape.block, shape.shared_bytes>>>(static_cast<In*>(input),
                                                          static_cast<Out*>(output));
}

}  // namespace

#define UNLIKE(name, before, after) launch(name##_before, before), launch(name##_after, after)
#define PAIR(name, shape) UNLIKE(name, shape, shape)

int main() {
  cudaMalloc(&input, kCount * sizeof(float));
  cudaMalloc(&output, kCount * sizeof(float));
  for (void* data : {input, output}) fill<<<kCount / 256, 256>>>(static_cast<float*>(data));
  int sm_count = 0;
  cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, 0);
  const auto sms = static_cast<unsigned>(sm_count);
  const auto flat = [](unsigned count, unsigned block = 256, int shared_bytes = 0) {
    return Shape{count / block, block, shared_bytes};
  };
  const auto blocks = [](unsigned count, unsigned block = 256, int shared_bytes = 0) {
    return Shape{count, block, shared_bytes};
  };
  const Shape product{{kProduct / 32, kProduct / 32}, {32, 32}};

  PAIR(uncoalesced__add, (Shape{{kSide / 16, kSide / 16}, {16, 16}}));
  PAIR(uncoalesced__fields, flat(kCount / 8));
  PAIR(uncoalesced__chunks, flat(kCount / 32));
  PAIR(bank_conflicts__transpose, (Shape{{kSide / 32, kSide / 32}, {32, 8}}));
  PAIR(bank_conflicts__rows, flat(kCount / 8));
  PAIR(no_reuse__product, product);
  UNLIKE(no_tensor_cores__product, product, (Shape{{kProduct / 64, kProduct / 64}, {128, 4}}));
  PAIR(atomics__sum, flat(kCount / 32));
  PAIR(atomics__histogram, blocks(8 * sms));
  PAIR(divergence__switch, flat(kCount / 8));
  PAIR(divergence__trips, flat(kCount / 8));
  PAIR(spills__bounds, flat(kCount / 64));
  UNLIKE(low_occupancy__stream, flat(kCount / 2, 256, 100'000), flat(kCount / 2));
  UNLIKE(low_occupancy__chain, flat(kCount / 8, 128, 200'000), flat(kCount / 8, 128));
  UNLIKE(block_size__eight, flat(kCount / 8, 8), flat(kCount / 8));
  UNLIKE(block_size__warp, flat(kCount / 2, 32), flat(kCount / 2));
  UNLIKE(small_grid__stream, blocks(16), blocks(8 * sms));
  UNLIKE(small_grid__chain, blocks(sms / 2, 1024), blocks(2 * sms, 1024));
  UNLIKE(tail__one_more, blocks(2 * sms + 1, 1024), blocks(2 * sms, 1024));
  UNLIKE(tail__whole_sm, blocks(sms + 8, 1024, 200'000), blocks(sms, 1024, 200'000));
  PAIR(fp64__literals, flat(kCount / 2));
  PAIR(fp64__functions, flat(kCount / 2));
  const cudaError_t status = cudaDeviceSynchronize();
  if (status != cudaSuccess) std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  return status;
}
