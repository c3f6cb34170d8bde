#include "machine/cost/family.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "machine/cost/constants.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

enum Generation { kAmpere, kAda, kHopper, kBlackwell, kOther };

Family column(Generation generation) {
  Family family;
#define FAMILY(name, estimate, ...) family.name = std::array<double, 5>{__VA_ARGS__}[generation];
#include "machine/cost/family.def"
#undef FAMILY
  return family;
}

Family amd_column() {
  Family family = column(kOther);
  for (double* share :
       {&family.gemm_half_share, &family.gemm_8_bit_share, &family.gemm_4_bit_share})
    *share /= kAmdMatmulStretch;
  for (double* share : {&family.prefill_share, &family.prefill_fp8_share})
    *share /= kAmdAttentionStretch;
  return family;
}

}  // namespace

const Family& family_of(const Gpu& gpu) {
  static const std::array families{column(kAmpere), column(kAda), column(kHopper),
                                   column(kBlackwell), column(kOther)};
  static const Family amd = amd_column();
  if (is_amd(gpu)) return amd;
  const double capability = compute_capability(gpu);
  // Workstation chips of every generation have Ada's kind of SM.
  return families[capability < 8                       ? kOther
                  : capability < 8.6                   ? kAmpere
                  : capability < 9 || capability >= 12 ? kAda
                  : capability < 10                    ? kHopper
                                                       : kBlackwell];
}

double overlapped(double a, double b, double sharpness) {
  const auto [less, more] = std::minmax(a, b);
  return more <= 0 ? 0 : more * std::pow(1 + std::pow(less / more, sharpness), 1 / sharpness);
}

}  // namespace ridgeline
