// Lets fit_kernels.py evaluate the kernel models with trial constants.

#include <cstring>

#include "cost/collective.h"
#include "cost/tuned_kernels.h"
#include "hardware/catalogue.h"

using namespace ridgeline;

/// `rows` has nine numbers for each case. `kind` is 0 for products, 1 for attention and 2 for
/// collectives.
extern "C" void predict_us(int kind, const char* gpu_name, const double* constants,
                           const double* rows, int count, double* times_us) {
  const Gpu gpu = find_gpu(gpu_name);
  Family family;
  std::memcpy(static_cast<void*>(&family), constants, sizeof(family));
  for (int i = 0; i < count; ++i, rows += 9) {
    const auto dtype = [&](int column) {
      return static_cast<Dtype>(static_cast<int>(rows[column]));
    };
    const double time_ns =
        kind == 0   ? tuned_gemm_ns({rows[0], rows[1], rows[2], rows[3]}, dtype(4), gpu, family)
        : kind == 1 ? tuned_attention_ns({rows[0], rows[1], rows[2], rows[3], rows[4], rows[5],
                                          dtype(6), dtype(7), rows[8] > 0},
                                         gpu, family)
                    : collective_ns(static_cast<Collective>(static_cast<int>(rows[0])), rows[1],
                                    {rows[2]}, gpu, family);
    times_us[i] = time_ns / 1e3;
  }
}
