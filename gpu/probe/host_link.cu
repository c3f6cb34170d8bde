// What the host pays to reach the GPU: launches, graphs and copies.

#include <vector>

#include "probe/bench.cuh"

namespace ridgeline::probe {
namespace {

constexpr int kLaunches = 500;  // fewer than the launch queue holds
constexpr size_t kCopyBytes = size_t{128} << 20;

__global__ void nothing() {}

void probe_launches(const Bench& bench, cudaStream_t stream) {
  const auto launch_all = [&] {
    for (int i = 0; i < kLaunches; ++i) nothing<<<1, 1, 0, stream>>>();
  };
  const auto drain = [&] { check(cudaStreamSynchronize(stream)); };
  const auto min_us = [&](auto work) {
    return 1e6 * least_of(20, [&] {
             drain();
             return host_seconds(work);
           });
  };
  bench.put("launch_us", min_us(launch_all) / kLaunches);
  bench.put("launch_and_sync_us", min_us([&] {
              nothing<<<1, 1, 0, stream>>>();
              drain();
            }));

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch_all();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  bench.put("graph_launch_us", min_us([&] { check(cudaGraphLaunch(replay, stream)); }));
  bench.put("graph_node_us", min_us([&] {
                               check(cudaGraphLaunch(replay, stream));
                               drain();
                             }) / kLaunches);
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
}

void probe_copies(const Bench& bench, const std::string& kind, void* host) {
  const auto device = device_array<char>(kCopyBytes);
  const auto gb_s = [](void* to, const void* from) {
    return kCopyBytes / 1e9 / least_of(5, [&] {
             return host_seconds([&] {
               check(cudaMemcpy(to, from, kCopyBytes, cudaMemcpyDefault));
               check(cudaDeviceSynchronize());
             });
           });
  };
  bench.put(kind + "_upload_gb_s", gb_s(device.get(), host));
  bench.put(kind + "_download_gb_s", gb_s(host, device.get()));
}

}  // namespace

void probe_host_link(const Bench& bench) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  probe_launches(bench, stream);
  check(cudaStreamDestroy(stream));

  std::vector<char> pageable(kCopyBytes, 1);
  probe_copies(bench, "pageable", pageable.data());
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, kCopyBytes));
  probe_copies(bench, "pinned", pinned);
  check(cudaFreeHost(pinned));
}

}  // namespace ridgeline::probe
