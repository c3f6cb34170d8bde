#include "predict/levers/redesign.h"

#include <fmt/core.h>

#include "base/units.h"
#include "machine/cost/power.h"
#include "predict/levers/design.h"
#include "ridgeline/error.h"

namespace ridgeline {

void check_watts(const Gpu& gpu) {
  constexpr double kAwakeShareAtLowestClock = 0.12;  // a fifth of the clock, at the knee's voltage
  if (gpu.tdp_w <= 0) return;
  const PowerModel model(gpu, family_of(gpu));
  const double min_w = model.gpu().idle_w + kAwakeShareAtLowestClock * model.gpu().busy_w;
  const double limit_w = std::min(gpu.tdp_w, model.thermal_limit_w());
  if (min_w < limit_w) return;
  throw Error(fmt::format(
      "{} would draw {} W at its lowest clock, which is over its limit of {} W. Raise {}, or lower "
      "idle_w, busy_w or sms.",
      gpu.name, format_count(min_w), format_count(limit_w),
      limit_w < gpu.tdp_w ? "cooled_w" : "tdp_w"));
}

Gpu redesigned(Gpu gpu, std::span<const std::string> settings) {
  gpu = with_watts(gpu, family_of(gpu));
  for (const std::string& setting : settings) set_field(gpu, setting);
  check_watts(gpu);
  return gpu;
}

}  // namespace ridgeline
