// Record a run of short kernels once, and replay it with one launch
//
// Each launch costs the host a few microseconds, which is longer than these kernels run. A graph
// pays that once. It replays the same addresses, so new inputs must be copied into the old buffers.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::cuda_graphs {

constexpr int kCount = 1 << 15;
constexpr int kThreads = 256;
constexpr int kLaunches = 500;

__global__ void increment(const float* in, float* out) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = in[i] + 1;
}

void run(const Bench& bench) {
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-6, [&](size_t i) { return in[i] + kLaunches; });
  const auto stream = make_stream();
  const auto launch_all = [&] {
    for (int i = 0; i < kLaunches; ++i)
      increment<<<kCount / kThreads, kThreads, 0, stream.get()>>>(i == 0 ? in.get() : out.get(),
                                                                  out.get());
  };
  bench.time_on_host("before", expected, out.get(), launch_all);

  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  launch_all();
  check(cudaStreamEndCapture(stream.get(), &graph));
  const auto graph_owner = own(graph, cudaGraphDestroy);
  cudaGraphExec_t replay = nullptr;
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  const auto replay_owner = own(replay, cudaGraphExecDestroy);
  bench.time_on_host("after", expected, out.get(),
                     [&] { check(cudaGraphLaunch(replay, stream.get())); });
}

}  // namespace ridgeline::recipes::cuda_graphs
