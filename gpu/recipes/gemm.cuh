#pragma once

// out = a * transpose(b) on the tensor cores, in fp16 with fp32 sums. One block stays on each SM
// and takes tile after tile, so the next tile's panels arrive while this one is being stored.

#include "recipes/multiply.cuh"

namespace ridgeline::recipes {

/// Tiles go down a band this high, and then across, so that those in progress share operands in L2.
constexpr int kBandTiles = 16;

/// A stack of products, each m x n and k deep, in tiles of 128 x kWidth. The sizes must be whole
/// bands, tiles and panels.
template <int kWidth>
struct Gemm {
  static_assert(kWidth == 128 || kWidth == 256);
  static constexpr int kPanels = 1 + kWidth / kPanelRows;
  Matrix a;
  Matrix b;
  half* out;
  int m, n, k, products;

  Gemm(const Bench& bench, const half* a, const half* b, half* out, int m, int n, int k,
       int products = 1)
      : a(describe_matrix(bench, a, products * m, k)),
        b(describe_matrix(bench, b, products * n, k)),
        out(out),
        m(m),
        n(n),
        k(k),
        products(products) {}

  /// The body of a kernel. It stores finish(sum, column).
  template <typename Finish = Unchanged>
  __device__ void run(Finish finish = {}) const {
    Ring<kPanels> ring(first_panel());
    if (warp_index() == kMultiplyingWarps) {
      for_each_tile([&](int row, int column) { fetch(ring, row, row / m * n + column); });
    } else {
      for_each_tile([&](int row, int column) {
        float sums[kWidth / 2] = {};
        for (int depth = 0; depth < k; depth += kPanelColumns) {
          const unsigned panels = ring.front();
          multiply_panels<kPanelColumns>(sums, panels, panels + kPanelBytes);
          ring.pop();
        }
        store_sums(sums, out + static_cast<size_t>(row) * n + column, n,
                   [&](float sum, int offset) { return finish(sum, column + offset); });
      });
    }
    __syncthreads();  // the fetching warp must outlive its copies
  }

  /// Gives the first row and column of each of this block's tiles.
  template <typename Visit>
  __device__ void for_each_tile(Visit visit) const {
    const int across = n / kWidth;
    for (int tile = blockIdx.x; tile < products * m / kPanelRows * across; tile += gridDim.x) {
      const int down = tile / (kBandTiles * across) * kBandTiles + tile % kBandTiles;
      visit(down * kPanelRows, tile / kBandTiles % across * kWidth);
    }
  }

  __device__ void fetch(Ring<kPanels>& ring, int a_row, int b_row) const {
    for (int depth = 0; depth < k; depth += kPanelColumns) {
      if constexpr (kWidth == 128) {
        ring.push({{&a, a_row, depth}, {&b, b_row, depth}});
      } else {
        ring.push({{&a, a_row, depth}, {&b, b_row, depth}, {&b, b_row + kPanelRows, depth}});
      }
    }
  }
};

template <int kWidth, typename Kernel, typename... Arguments>
void launch_gemm(const Bench& bench, Kernel kernel, const Gemm<kWidth>& gemm, Arguments... rest) {
  const int bytes = panel_memory_bytes(ring_stages(bench.device.major == 9) * gemm.kPanels);
  allow_shared_bytes(kernel, bytes);
  kernel<<<bench.device.multiProcessorCount, kPanelThreads, bytes>>>(gemm, rest...);
}

}  // namespace ridgeline::recipes
