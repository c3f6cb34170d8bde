// A CUDA C++ program with NVTX ranges and a graph. Prints its step, timed plainly.

#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

constexpr int kCells = 1 << 27;

__global__ void smooth(const float* from, float* to) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i > 0 && i < kCells - 1) to[i] = (from[i - 1] + from[i] + from[i + 1]) / 3;
}

__global__ void heat(float* cells) { cells[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::atoi(argv[1]) : 1000;
  float* a = nullptr;
  float* b = nullptr;
  cudaMalloc(&a, kCells * sizeof(float));
  cudaMalloc(&b, kCells * sizeof(float));
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t sweep = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  smooth<<<kCells / 256, 256, 0, stream>>>(a, b);
  smooth<<<kCells / 256, 256, 0, stream>>>(b, a);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiateWithFlags(&sweep, graph, 0);

  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < steps; ++step) {
    nvtxRangePushA("heat");
    heat<<<kCells / 256, 256, 0, stream>>>(a);
    nvtxRangePop();
    cudaGraphLaunch(sweep, stream);
  }
  if (cudaStreamSynchronize(stream) != cudaSuccess) return 1;
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;
  std::printf("step_ms %.3f\n", elapsed.count() / steps);
}
