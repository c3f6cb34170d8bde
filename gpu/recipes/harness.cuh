#pragma once

// What every recipe needs: inputs that the CPU can compute too, a check, and a clock.

#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#include "probe/bench.cuh"

namespace ridgeline::recipes {

using probe::check;
using probe::device_array;

/// Thrown when the card lacks what a recipe needs.
struct Unsupported : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Destroys a stream, a graph or the like at the end of the scope.
template <typename T>
auto own(T* handle, cudaError_t (*destroy)(T*)) {
  return std::unique_ptr<T, decltype(destroy)>(handle, destroy);
}

inline auto make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  return own(stream, cudaStreamDestroy);
}

/// A block gets more than 48 KiB of shared memory only on request.
template <typename Kernel>
void allow_shared_bytes(Kernel kernel, int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

__host__ __device__ inline unsigned random_bits(unsigned seed, size_t index) {
  unsigned bits = static_cast<unsigned>(index) + seed * 0x9E3779B9U;
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
  return bits ^ (bits >> 16);
}

/// Numbers in [-amplitude, amplitude), which T holds exactly if that is a power of two.
template <typename T>
struct Uniform {
  static constexpr int kBits = sizeof(T) == 2 ? 11 : 24;
  unsigned seed;
  float amplitude = 1;

  __host__ __device__ float operator()(size_t index) const {
    const int level = random_bits(seed, index) >> (32 - kBits);
    return amplitude * (level * (2.0F / (1 << kBits)) - 1);
  }
};

constexpr int kSetUpBlocks = 4096;
constexpr int kSetUpThreads = 256;

template <typename T, typename Value>
__global__ void fill(T* data, size_t count, Value value) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    data[i] = value(i);
}

/// An array on the GPU whose element i is value(i).
template <typename T, typename Value>
auto generate(size_t count, Value value) {
  auto array = device_array<T>(count);
  fill<<<kSetUpBlocks, kSetUpThreads>>>(array.get(), count, value);
  check(cudaGetLastError());
  return array;
}

/// A random array on the GPU. Indexing it on the CPU computes the element again.
template <typename T>
struct Random {
  Uniform<T> value;
  decltype(device_array<T>(0)) array;

  Random(size_t count, unsigned seed, float amplitude = 1)
      : value{seed, amplitude}, array(generate<T>(count, value)) {}
  const T* get() const { return array.get(); }
  double operator[](size_t index) const { return value(index); }
};

/// The reference for one element of a matrix product.
template <typename T>
double dot(int length, const Random<T>& a, size_t a_first, const Random<T>& b, size_t b_first,
           size_t b_stride = 1) {
  double sum = 0;
  for (int i = 0; i < length; ++i) sum += a[a_first + i] * b[b_first + i * b_stride];
  return sum;
}

template <typename T>
__global__ void find_nan(const T* data, size_t count, bool* found) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    if (isnan(static_cast<float>(data[i]))) *found = true;
}

/// What an output must hold: no NaN anywhere, and the CPU's values at its ends and at random
/// places.
class Expected {
 public:
  /// An element may be off by `tolerance` times its own size plus the typical size.
  Expected(size_t count, double tolerance, const std::function<double(size_t)>& reference,
           int sample_count = 256)
      : count_(count), tolerance_(tolerance) {
    double squares = 0;
    for (int i = 0; i < sample_count; ++i) {
      const size_t index = i < 2 ? i * (count - 1) : random_bits(0, i) % count;
      samples_.push_back({index, reference(index)});
      squares += samples_.back().value * samples_.back().value;
    }
    typical_ = std::sqrt(squares / sample_count);
  }

  /// Fills `out` with NaNs, so that what `work` leaves unwritten shows, and throws if it is wrong.
  template <typename T>
  void verify(const std::string& version, T* out, const std::function<void()>& work) const {
    cudaPointerAttributes memory{};
    check(cudaPointerGetAttributes(&memory, out));
    const bool on_gpu = memory.type == cudaMemoryTypeDevice;
    if (on_gpu) {
      check(cudaMemset(out, 0xFF, count_ * sizeof(T)));
    } else {
      std::memset(static_cast<void*>(out), 0xFF, count_ * sizeof(T));
    }
    check(cudaDeviceSynchronize());
    work();
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());

    for (const auto& [index, value] : samples_) {
      const double found = static_cast<float>(on_gpu ? download(out + index) : out[index]);
      if (std::abs(found - value) <= tolerance_ * (std::abs(value) + typical_)) continue;
      throw std::runtime_error(version + ": element " + std::to_string(index) + " is " +
                               std::to_string(found) + ", but the CPU has " +
                               std::to_string(value));
    }
    const auto is_nan = [](T value) { return std::isnan(static_cast<float>(value)); };
    if (on_gpu ? holds_nan(out) : std::any_of(out, out + count_, is_nan))
      throw std::runtime_error(version + ": some elements are NaN, or were never written");
  }

 private:
  struct Sample {
    size_t index;
    double value;
  };

  template <typename T>
  static T download(const T* element) {
    T value{};
    check(cudaMemcpy(&value, element, sizeof(T), cudaMemcpyDeviceToHost));
    return value;
  }

  template <typename T>
  bool holds_nan(const T* out) const {
    const auto found = device_array<bool>(1);
    check(cudaMemset(found.get(), 0, sizeof(bool)));
    find_nan<<<kSetUpBlocks, kSetUpThreads>>>(out, count_, found.get());
    check(cudaGetLastError());
    return download(found.get());
  }

  size_t count_;
  double tolerance_;
  double typical_ = 0;
  std::vector<Sample> samples_;
};

using Work = std::function<void()>;

inline double median_of(int count, const std::function<double()>& measure) {
  std::vector<double> values(count);
  std::generate(values.begin(), values.end(), measure);
  std::sort(values.begin(), values.end());
  return values[count / 2];
}

/// Each timing covers about 2 ms of launches in a row, which hides the cost of the first.
inline double median_gpu_us(const Work& launch) {
  const int launches = static_cast<int>(std::clamp(2e-3 / probe::gpu_seconds(1, launch), 1., 20.));
  return 1e6 * median_of(7, [&] { return probe::gpu_seconds(launches, launch); });
}

struct Bench : probe::Bench {
  bool once;

  void put_text(const char* key, const std::string& text) const {
    sink.text(sink.context, key, text.c_str());
  }
  void put_flop(double flop, const char* unit) const {
    put("flop", flop);
    put_text("unit", unit);
  }

  /// Checks and times two versions that write the same output, by the GPU's clock.
  template <typename T>
  void compare(const Expected& expected, T* out, const Work& before, const Work& after) const {
    expected.verify("before", out, before);
    expected.verify("after", out, after);
    if (once) return;
    put("before_us", median_gpu_us(before));
    put("after_us", median_gpu_us(after));
  }

  /// Checks and times one version by the host's clock, until the GPU has finished. `reset` runs
  /// first each time, and is not timed.
  template <typename T>
  void time_on_host(const std::string& version, const Expected& expected, T* out, const Work& work,
                    const Work& reset = nullptr) const {
    if (reset) reset();
    expected.verify(version, out, work);
    if (once) return;
    const auto seconds = [&] {
      if (reset) reset();
      check(cudaDeviceSynchronize());
      return probe::host_seconds([&] {
        work();
        check(cudaGetLastError());
        check(cudaDeviceSynchronize());
      });
    };
    put(version + "_us", 1e6 * median_of(reset ? 3 : 9, seconds));  // resets are slow
  }
};

}  // namespace ridgeline::recipes
