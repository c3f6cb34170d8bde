// Pin host memory, and overlap upload, work and download on streams
//
// A copy from ordinary memory goes through a staging buffer, and holds up the host. From pinned
// memory the copy engines work alone, one in each direction. Cut into chunks on several streams,
// one chunk goes up while another is worked on and a third comes down.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::overlapped_copies {

constexpr int kCount = 1 << 23;
constexpr size_t kBytes = kCount * sizeof(float);
constexpr int kChunks = 8;
constexpr int kThreads = 256;

__global__ void square(float* data) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  data[i] *= data[i];
}

auto pinned_array() {
  float* data = nullptr;
  check(cudaMallocHost(&data, kBytes));
  return std::unique_ptr<float[], decltype(&cudaFreeHost)>(data, cudaFreeHost);
}

void run(const Bench& bench) {
  const Uniform<float> value{1};
  const Expected expected(kCount, 1e-6, [&](size_t i) { return value(i) * value(i); });
  const auto on_gpu = device_array<float>(kCount);

  std::vector<float> in(kCount), out(kCount);
  for (int i = 0; i < kCount; ++i) in[i] = value(i);
  bench.time_on_host("before", expected, out.data(), [&] {
    check(cudaMemcpy(on_gpu.get(), in.data(), kBytes, cudaMemcpyHostToDevice));
    square<<<kCount / kThreads, kThreads>>>(on_gpu.get());
    check(cudaMemcpy(out.data(), on_gpu.get(), kBytes, cudaMemcpyDeviceToHost));
  });

  const auto pinned_in = pinned_array(), pinned_out = pinned_array();  // slow, so do it once
  std::copy(in.begin(), in.end(), pinned_in.get());
  const decltype(make_stream()) streams[] = {make_stream(), make_stream(), make_stream()};
  bench.time_on_host("after", expected, pinned_out.get(), [&] {
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const cudaStream_t stream = streams[chunk % std::size(streams)].get();
      const int first = chunk * (kCount / kChunks);
      float* data = on_gpu.get() + first;
      check(cudaMemcpyAsync(data, &pinned_in[first], kBytes / kChunks, cudaMemcpyDefault, stream));
      square<<<kCount / kChunks / kThreads, kThreads, 0, stream>>>(data);
      check(cudaMemcpyAsync(&pinned_out[first], data, kBytes / kChunks, cudaMemcpyDefault, stream));
    }
  });
}

}  // namespace ridgeline::recipes::overlapped_copies
