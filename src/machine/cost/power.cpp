#include "machine/cost/power.h"

#include <algorithm>
#include <cmath>

#include "machine/hardware/catalogue.h"

namespace ridgeline {
namespace {

constexpr double kCoolantC = 35;
constexpr double kHottestC = 87;
constexpr double kAirRiseC = 40;  // at the power that a GPU was built for
constexpr double kLeakagePerC = 0.012;
constexpr double kMemoryPowerOnChip = 0.4;  // in L2 and the crossbar, so following the voltage
constexpr double kDroopSharpness = 8;

double rise_c(const Gpu& gpu) {
  return gpu.cooling == "liquid" ? 25 : gpu.cooling == "microfluidic" ? 12 : kAirRiseC;
}

}  // namespace

Gpu with_watts(Gpu gpu, const Family& family) {
  const Gpu base = gpu.base.empty() ? gpu : find_gpu(gpu.base);
  const auto fill = [&](double& watts, double share) {
    watts = watts > 0 ? watts : share * base.tdp_w;
  };
  const auto growth = [&](double Gpu::*field) {
    return base.*field > 0 ? gpu.*field / base.*field : 1;
  };
  fill(gpu.idle_w, family.idle_power);
  fill(gpu.busy_w, family.busy_power * growth(&Gpu::sms));
  fill(gpu.tensor_w, family.tensor_power * growth(&Gpu::fp16_tflops));
  fill(gpu.vector_w, family.vector_power * growth(&Gpu::fp32_tflops));
  fill(gpu.memory_w, family.memory_power * growth(&Gpu::memory_gb_s));
  fill(gpu.cooled_w, 1);
  return gpu;
}

PowerModel::PowerModel(const Gpu& gpu, const Family& family)
    : gpu_(with_watts(gpu, family)),
      family_(family),
      degrees_per_w_(rise_c(gpu) / gpu_.cooled_w),
      leakage_(std::exp(kLeakagePerC * (rise_c(gpu) - kAirRiseC))) {}

double PowerModel::voltage(double clock) const {
  const double above_knee = std::max(0.0, clock - family_.knee_clock) / (1 - family_.knee_clock);
  return family_.knee_voltage + (1 - family_.knee_voltage) * above_knee;
}

double PowerModel::idle_w(double clock) const {
  return gpu_.idle_w * (1 - family_.idle_leakage +
                        family_.idle_leakage * leakage_ * voltage(clock) * voltage(clock));
}

PowerModel::Cost PowerModel::cost_at(const Activity& activity, double clock) const {
  // Busy tensor cores hold the clock down already, so a little less costs them nothing.
  const double held = 1 / (1 - family_.tensor_droop * activity.tensor);
  const double stretch = clock == 1 ? 1
                                    : time_ratio(activity, 1,
                                                 overlapped(1 / clock, held, kDroopSharpness) /
                                                     overlapped(1, held, kDroopSharpness),
                                                 gpu_, family_);
  const double squared = voltage(clock) * voltage(clock);
  const double filled = activity.time_ns / (activity.time_ns + family_.busy_ramp_ns);
  const double use = std::max({activity.tensor, activity.vector, activity.memory});
  const double in_use =
      !activity.is_kernel
          ? 0
          : std::lerp(family_.busy_least, 1, filled * std::tanh(family_.busy_gain * use));
  const double gated_w = gpu_.gating_fraction * (1 - in_use) *
                         (idle_w(clock) - gpu_.idle_w * (1 - family_.idle_leakage));
  const double lasting_w = idle_w(clock) - gated_w + gpu_.busy_w * in_use * squared * clock;
  const double work_w =
      squared * (gpu_.tensor_w * activity.tensor + gpu_.vector_w * activity.vector) +
      gpu_.memory_w * activity.memory * (1 - kMemoryPowerOnChip + kMemoryPowerOnChip * squared);
  return {activity.repeats * activity.time_ns * stretch,
          activity.repeats *
              (activity.other_j + activity.time_ns * (lasting_w * stretch + work_w) / 1e9)};
}

double PowerModel::settled_c(double power_w) const { return kCoolantC + degrees_per_w_ * power_w; }
double PowerModel::thermal_limit_w() const { return (kHottestC - kCoolantC) / degrees_per_w_; }

}  // namespace ridgeline
