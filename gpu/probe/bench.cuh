#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>

#include "probe/probe.h"

namespace ridgeline::probe {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <typename T>
auto device_array(size_t count) {
  T* data = nullptr;
  check(cudaMalloc(&data, count * sizeof(T)));
  return std::unique_ptr<T[], decltype(&cudaFree)>(data, cudaFree);
}

/// The device under test, and where results go.
struct Bench {
  cudaDeviceProp device;
  const RidgelineProbeSink& sink;

  void put(const std::string& key, double value) const {
    sink.number(sink.context, key.c_str(), value);
  }
};

/// The GPU's time for one of `times` launches in a row.
template <typename Launch>
double gpu_seconds(int times, Launch launch) {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  check(cudaEventRecord(start));
  for (int i = 0; i < times; ++i) launch();
  check(cudaGetLastError());
  check(cudaEventRecord(stop));
  check(cudaEventSynchronize(stop));
  float ms = 0;
  check(cudaEventElapsedTime(&ms, start, stop));
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  return ms / 1e3 / times;
}

template <typename Work>
double host_seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The least of several timings: noise only ever adds.
template <typename Measure>
double least_of(int times, Measure measure) {
  double least = measure();
  for (int i = 1; i < times; ++i) least = std::min(least, measure());
  return least;
}

/// Scrambles a number. Real data toggles more bits than zeros do, and so draws more power.
__device__ inline unsigned scramble(unsigned x) {
  x = (x ^ (x >> 16)) * 0x7FEB352DU;
  x = (x ^ (x >> 15)) * 0x846CA68BU;
  return x ^ (x >> 16);
}

void probe_bandwidth(const Bench& bench);
void probe_latency(const Bench& bench);
void probe_arithmetic(const Bench& bench);
void probe_host_link(const Bench& bench);

}  // namespace ridgeline::probe
