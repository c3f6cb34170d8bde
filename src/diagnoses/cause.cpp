#include "diagnoses/cause.h"

#include <array>

namespace ridgeline {

std::span<const Cause* const> all_causes() {
  static constexpr std::array kCauses{
#define CAUSE(name) &diagnoses::name::kCause,
#include "diagnoses/causes.def"
#undef CAUSE
  };
  return kCauses;
}

}  // namespace ridgeline
