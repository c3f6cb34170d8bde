#include "machine/cost/roofline.h"

#include "machine/hardware/rates.h"

namespace ridgeline {

double peak_flop_per_ns(const Work& work, const Gpu& gpu) {
  double tensor = 0;
  if (is_matrix_class(work.op_class)) {
    // AMD's matrix cores take true fp32, so there a matrix kernel does not imply tf32.
    const bool is_true_fp32 = work.dtype == Dtype::kTf32 && gpu.tf32_tflops == 0;
    tensor = tensor_flop_per_ns(gpu, is_true_fp32 ? Dtype::kFp32 : work.dtype);
  }
  return std::max(tensor, vector_flop_per_ns(gpu, work.dtype));
}

Roof roof_of(const Work& work, const Gpu& gpu) {
  return {work.flop / peak_flop_per_ns(work, gpu), work.bytes() / memory_bytes_per_ns(gpu)};
}

Roof cached_roof_of(const Work& work, const Gpu& gpu) {
  Roof roof = roof_of(work, gpu);
  const double cached_bytes = std::min(work.bytes(), cache_bytes(gpu));
  roof.memory_ns = cached_bytes / cache_bytes_per_ns(gpu) +
                   (work.bytes() - cached_bytes) / memory_bytes_per_ns(gpu);
  return roof;
}

}  // namespace ridgeline
