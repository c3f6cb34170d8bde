#include "cuda_copies.h"

#include <dlfcn.h>

#include <array>
#include <limits>

#include "layout.h"

namespace ridgeline::replay {
namespace {

constexpr unsigned kCopyThreads = 256;
constexpr size_t kCopiesPerLaunch = 64;

/// A row of the kernel's one parameter. Unused rows begin after the last block.
struct CopyRow {
  Copy copy{};
  int64_t first_block = std::numeric_limits<int64_t>::max();
};
static_assert(sizeof(CopyRow) == 32 && kAlignmentBytes == 16, "the kernel is written for these");

// In PTX, since the user may have no CUDA compiler. Each block finds its row by bisection. Each
// thread takes one aligned unit of 16 bytes, and goes byte by byte at the ends of a copy.
constexpr const char* kCopyPtx = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry ridgeline_stage(.param .align 8 .b8 rows[2048]) {
  .reg .pred %p;
  .reg .b32 %index, %byte;
  .reg .b64 %row, %probe, %step, %block, %first, %from, %to, %bytes, %at, %end, %stop, %low, %high;

  mov.u32 %index, %ctaid.x;
  cvt.u64.u32 %block, %index;
  mov.u64 %row, rows;
  mov.u64 %step, 1024;
BISECT:
  add.u64 %probe, %row, %step;
  ld.param.u64 %first, [%probe+24];
  setp.le.u64 %p, %first, %block;
  selp.b64 %row, %probe, %row, %p;
  shr.u64 %step, %step, 1;
  setp.ge.u64 %p, %step, 32;
  @%p bra BISECT;

  ld.param.u64 %from, [%row];
  ld.param.u64 %to, [%row+8];
  ld.param.u64 %bytes, [%row+16];
  ld.param.u64 %first, [%row+24];
  sub.u64 %step, %to, %from;
  add.u64 %end, %from, %bytes;
  mov.u32 %index, %tid.x;
  cvt.u64.u32 %at, %index;
  sub.u64 %block, %block, %first;
  mad.lo.u64 %at, %block, 256, %at;
  and.b64 %probe, %from, -16;
  mad.lo.u64 %at, %at, 16, %probe;
  add.u64 %stop, %at, 16;
  max.u64 %at, %at, %from;
  min.u64 %stop, %stop, %end;
  add.u64 %probe, %at, 16;
  setp.ne.u64 %p, %probe, %stop;
  @%p bra BYTES;

  add.u64 %to, %at, %step;
  ld.global.v2.u64 {%low, %high}, [%at];
  st.global.v2.u64 [%to], {%low, %high};
  ret;
BYTES:
  setp.ge.u64 %p, %at, %stop;
  @%p ret;
  add.u64 %to, %at, %step;
  ld.global.u8 %byte, [%at];
  st.global.u8 [%to], %byte;
  add.u64 %at, %at, 1;
  bra BYTES;
})";

/// PyTorch has loaded the driver, so the engine need not be linked with it.
template <typename Function>
Function* driver_function(const char* name) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  TORCH_CHECK(function != nullptr, "the CUDA driver has no ", name);
  return reinterpret_cast<Function*>(function);
}

int64_t blocks_for(const Copy& copy) {
  constexpr int64_t kBlockBytes = kCopyThreads * kAlignmentBytes;
  const int64_t lead_bytes = reinterpret_cast<intptr_t>(copy.from) % kAlignmentBytes;
  return (lead_bytes + copy.bytes + kBlockBytes - 1) / kBlockBytes;
}

}  // namespace

CopyKernel::CopyKernel() {
  CUmodule module = nullptr;
  CUresult result =
      driver_function<decltype(cuModuleLoadData)>("cuModuleLoadData")(&module, kCopyPtx);
  if (result == CUDA_SUCCESS)
    result = driver_function<decltype(cuModuleGetFunction)>("cuModuleGetFunction")(
        &function_, module, "ridgeline_stage");
  TORCH_CHECK(result == CUDA_SUCCESS, "loading a kernel failed with CUDA error ", result);
}

void CopyKernel::launch(std::span<const Copy> copies) const {
  static auto* const launch_kernel = driver_function<decltype(cuLaunchKernel)>("cuLaunchKernel");
  for (size_t first = 0; first < copies.size(); first += kCopiesPerLaunch) {
    std::array<CopyRow, kCopiesPerLaunch> rows;
    int64_t blocks = 0;
    for (size_t row = 0; row < rows.size() && first + row < copies.size(); ++row) {
      rows[row] = {copies[first + row], blocks};
      blocks += blocks_for(rows[row].copy);
    }
    void* parameter = rows.data();
    const CUresult result = launch_kernel(function_, static_cast<unsigned>(blocks), 1, 1,
                                          kCopyThreads, 1, 1, 0, nullptr, &parameter, nullptr);
    TORCH_CHECK(result == CUDA_SUCCESS, "a launch failed with CUDA error ", result);
  }
}

}  // namespace ridgeline::replay
