// Measure a matrix's density, and use a sparse kernel only where it wins
//
// Compressed rows skip the zeros, but spend eight bytes on each value that is left, and gather from
// the vector. Timing the sparse product at two densities shows where it meets the dense one on this
// card. Compressing reads the matrix twice, so it pays only if the matrix is used again and again.

#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::dense_or_sparse {

constexpr int kRows = 32768;
constexpr int kColumns = 8192;
constexpr int kThreads = 128;  // a warp for each row
constexpr int kBlocks = kRows * 32 / kThreads;

struct alignas(8) Entry {
  int column;
  float value;
};

__device__ size_t my_row() { return (blockIdx.x * kThreads + threadIdx.x) / 32; }
__device__ int my_lane() { return threadIdx.x % 32; }

__global__ void dense_or_sparse_before(const float* matrix, const float* vector, float* out) {
  const float4* row = as_float4(matrix + my_row() * kColumns) + my_lane();
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < kColumns / 4; i += 32) sum += inner(row[i], as_float4(vector)[my_lane() + i]);
  sum = warp_sum(sum);
  if (my_lane() == 0) out[my_row()] = sum;
}

__global__ void __launch_bounds__(kThreads, 12)
    dense_or_sparse_after(const int* starts, const Entry* entries, const float* vector,
                          float* out) {
  const int end = starts[my_row() + 1];
  float sum = 0;
  for (int first = starts[my_row()] + my_lane(); first < end; first += 8 * 32) {
    Entry held[8] = {};  // all on their way before the first is needed
    for (int i = 0; i < 8; ++i)
      if (first + 32 * i < end) held[i] = entries[first + 32 * i];
    for (const Entry& entry : held) sum += entry.value * vector[entry.column];
  }
  sum = warp_sum(sum);
  if (my_lane() == 0) out[my_row()] = sum;
}

/// Without `entries`, it only counts those of each row, into starts[row + 1].
__global__ void compress(const float* matrix, int* starts, Entry* entries) {
  int count = 0;
  for (int column = my_lane(); column < kColumns; column += 32) {
    const float value = matrix[my_row() * kColumns + column];
    const unsigned kept = __ballot_sync(kAllLanes, value != 0);
    const int place = count + __popc(kept & ((1U << my_lane()) - 1));
    if (entries != nullptr && value != 0) entries[starts[my_row()] + place] = {column, value};
    count += __popc(kept);
  }
  if (entries == nullptr && my_lane() == 0) starts[my_row() + 1] = count;
}

struct Compressed {
  decltype(device_array<int>(0)) starts = device_array<int>(kRows + 1);
  decltype(device_array<Entry>(0)) entries{nullptr, cudaFree};
  int count = 0;

  explicit Compressed(const float* matrix) {
    compress<<<kBlocks, kThreads>>>(matrix, starts.get(), nullptr);
    std::vector<int> sums(kRows + 1);
    check(cudaMemcpy(&sums[1], starts.get() + 1, kRows * sizeof(int), cudaMemcpyDefault));
    for (int row = 0; row < kRows; ++row) sums[row + 1] += sums[row];
    check(cudaMemcpy(starts.get(), sums.data(), sums.size() * sizeof(int), cudaMemcpyDefault));
    count = sums.back();
    entries = device_array<Entry>(count);
    compress<<<kBlocks, kThreads>>>(matrix, starts.get(), entries.get());
  }
  double density() const { return static_cast<double>(count) / kRows / kColumns; }
};

struct Scattered {
  float density;
  __host__ __device__ float operator()(size_t i) const {
    return random_bits(1, i) % 1000 < density * 1000 ? Uniform<float>{2}(i) : 0;
  }
};

void run(const Bench& bench) {
  constexpr size_t kCount = size_t{kRows} * kColumns;
  const Scattered element{0.25F};
  const auto matrix = generate<float>(kCount, element);
  const Compressed compressed(matrix.get());
  const Random<float> vector(kColumns, 3);
  const auto out = device_array<float>(kRows);
  const Expected expected(kRows, 1e-4, [&](size_t row) {
    double sum = 0;
    for (int i = 0; i < kColumns; ++i) sum += element(row * kColumns + i) * vector[i];
    return sum;
  });
  const auto dense = [&] {
    dense_or_sparse_before<<<kBlocks, kThreads>>>(matrix.get(), vector.get(), out.get());
  };
  const auto sparse = [&](const Compressed& rows) {
    dense_or_sparse_after<<<kBlocks, kThreads>>>(rows.starts.get(), rows.entries.get(),
                                                 vector.get(), out.get());
  };

  double crossover = 0.5;  // where both read the same bytes
  if (!bench.once) {
    const Compressed fuller(generate<float>(kCount, Scattered{0.6F}).get());
    const double sparse_us = median_gpu_us([&] { sparse(compressed); });
    const double slope_us = (median_gpu_us([&] { sparse(fuller); }) - sparse_us) /
                            (fuller.density() - compressed.density());
    crossover = compressed.density() + (median_gpu_us(dense) - sparse_us) / slope_us;
    const auto percent = [](double share) {
      return std::to_string(std::lround(100 * share)) + "%";
    };
    bench.put_text("note", "density " + percent(compressed.density()) +
                               "; the sparse kernel wins below " + percent(crossover));
  }
  const bool use_sparse = compressed.density() < crossover;
  bench.compare(expected, out.get(), dense, [&] { use_sparse ? sparse(compressed) : dense(); });
  bench.put("bytes", use_sparse ? compressed.count * sizeof(Entry) : kCount * sizeof(float));
}

}  // namespace ridgeline::recipes::dense_or_sparse
