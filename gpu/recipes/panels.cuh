#pragma once

// How operands reach the tensor cores. A panel is 128 rows by 64 columns of an fp16 matrix, in
// shared memory. The 16-byte pieces of each row are swizzled (piece ^ row % 8), so that a column of
// pieces covers every bank. In each block one warp fetches panels into a ring, while eight
// multiply.

#include <cuda.h>

#include "recipes/barrier.cuh"
#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes {

constexpr int kPanelRows = 128;
constexpr int kPanelColumns = 64;
constexpr int kPanelRowBytes = kPanelColumns * sizeof(half);
constexpr int kPanelBytes = kPanelRows * kPanelRowBytes;
constexpr int kSwizzleBytes = 8 * kPanelRowBytes;  // the pattern's period, and a panel's alignment
constexpr int kMultiplyingWarps = 8;
constexpr int kPanelThreads = 32 * (kMultiplyingWarps + 1);

/// Some other cards have only 99 KiB of shared memory for a block.
__host__ __device__ constexpr int ring_stages(bool hopper) { return hopper ? 4 : 2; }

/// The dynamic shared memory that a launch needs for so many panels.
constexpr int panel_memory_bytes(int panels) { return panels * kPanelBytes + kSwizzleBytes; }

__device__ inline unsigned first_panel() {
  extern __shared__ char panel_memory[];
  return (shared_address(panel_memory) + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes;
}

/// The shuffle tells the compiler that all lanes agree, so that it can use the warp's own
/// registers.
__device__ inline int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / 32, 0); }

__device__ inline unsigned piece_address(unsigned panel, int row, int piece) {
  return panel + row * kPanelRowBytes + (piece ^ (row % 8)) * 16;
}

/// A row-major matrix in global memory. Kernels take it as a __grid_constant__.
struct Matrix {
  CUtensorMap map;  // for TMA
  const half* data;
  int columns;
};

inline Matrix describe_matrix(const Bench& bench, const half* data, size_t rows, int columns) {
  Matrix matrix{{}, data, columns};
  if (bench.device.major != 9) return matrix;
  void* encode = nullptr;  // asking the runtime for it saves linking the driver
  constexpr char kName[] = "cuTensorMapEncodeTiled";
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(kName, &encode, 12000, cudaEnableDefault));
#else
  check(cudaGetDriverEntryPoint(kName, &encode, cudaEnableDefault));
#endif
  if (encode == nullptr) throw Unsupported("the driver is too old for TMA");
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), rows};
  const cuuint64_t row_bytes = columns * sizeof(half);
  const cuuint32_t box[] = {kPanelColumns, kPanelRows};
  const cuuint32_t steps[] = {1, 1};
  const CUresult status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
      &matrix.map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, const_cast<half*>(data), sizes, &row_bytes,
      box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw std::runtime_error(std::string(kName) + " gave error " + std::to_string(status));
  return matrix;
}

/// Where in a matrix a panel begins.
struct Corner {
  const Matrix* matrix;
  int row;
  int column;
};

/// A queue in shared memory, whose items are kPanels panels each. Each side counts the items
/// itself.
template <int kPanels, int kStages = ring_stages(kHasTma)>
class Ring {
 public:
  /// For the whole block to call.
  __device__ explicit Ring(unsigned panels) : panels_(panels) {
    __shared__ Barrier barriers[2 * kStages];
    filled_ = barriers;
    emptied_ = barriers + kStages;
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < kStages; ++stage) {
        filled_[stage].init(kHasTma ? 1 : 32);
        emptied_[stage].init(kMultiplyingWarps);
      }
    }
    __syncthreads();
  }

  /// For the fetching warp: waits for room, and starts to copy an item.
  __device__ void push(const Corner (&corners)[kPanels]) {
    if (!kHasTma || threadIdx.x % 32 == 0) {
      if (round() > 0) emptied_[stage()].wait(round() - 1);
      Barrier& filled = filled_[stage()];
      if constexpr (kHasTma) filled.arrive_expecting(kPanels * kPanelBytes);
#pragma unroll
      for (int i = 0; i < kPanels; ++i) copy_panel(item() + i * kPanelBytes, corners[i], filled);
      if constexpr (!kHasTma) filled.arrive_after_copies();
    }
    __syncwarp();
    ++count_;
  }

  /// For the multiplying warps: waits for the oldest item, and gives its first panel.
  __device__ unsigned front() {
    filled_[stage()].wait(round());
    __syncwarp();
    return item();
  }

  __device__ void pop() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) emptied_[stage()].arrive();
    ++count_;
  }

 private:
  __device__ unsigned stage() const { return count_ % kStages; }
  __device__ unsigned round() const { return count_ / kStages; }
  __device__ unsigned item() const { return panels_ + stage() * kPanels * kPanelBytes; }

  __device__ static void copy_panel(unsigned panel, const Corner& from, Barrier& landed) {
    if constexpr (kHasTma) {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3}], [%4];" ::"r"(panel),
          "l"(&from.matrix->map), "r"(from.column), "r"(from.row), "r"(landed.address())
          : "memory");
    } else {
      const int piece = threadIdx.x % 8;
      const size_t stride = from.matrix->columns;
      const half* first = from.matrix->data + from.row * stride + from.column + 8 * piece;
#pragma unroll 4
      for (int row = threadIdx.x % 32 / 8; row < kPanelRows; row += 4)
        copy_16_bytes(piece_address(panel, row, piece), first + row * stride);
    }
  }

  unsigned panels_;
  unsigned count_ = 0;
  Barrier* filled_;
  Barrier* emptied_;
};

}  // namespace ridgeline::recipes
