// What tracing adds to kernels of very many short blocks. Run it alone, and under `ridgeline run`.

#include <cstdio>
#include <initializer_list>

constexpr int kCells = 1 << 26;

__global__ void grow(float* cells, int each) {
  for (int i = 0; i < each; ++i) cells[(blockIdx.x * each + i) * blockDim.x + threadIdx.x] *= 1.01F;
}

int main() {
  float* cells = nullptr;
  cudaMalloc(&cells, kCells * sizeof(float));
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  std::puts("block_threads,blocks,time_us");
  for (const int threads : {64, 128, 256, 512, 1024}) {
    for (const int each : {1, 2, 4, 16}) {
      constexpr int kLaunches = 40;
      const int blocks = kCells / threads / each;
      for (int i = -5; i < kLaunches; ++i) {
        if (i == 0) cudaEventRecord(start);
        grow<<<blocks, threads>>>(cells, each);
      }
      cudaEventRecord(stop);
      float ms = 0;
      if (cudaEventSynchronize(stop) != cudaSuccess) return 1;
      cudaEventElapsedTime(&ms, start, stop);
      std::printf("%d,%d,%.2f\n", threads, blocks, 1e3 * ms / kLaunches);
    }
  }
}
