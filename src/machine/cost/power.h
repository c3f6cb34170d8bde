#pragma once

#include "machine/cost/activity.h"

namespace ridgeline {

/// Fills in the watts that a description leaves out, from its rated power and its generation.
Gpu with_watts(Gpu gpu, const Family& family);

/// Time and power of an activity at a clock, given as a share of the top one.
///
/// Work on the chip takes an energy that goes with the square of the voltage, and the voltage falls
/// with the clock down to a knee. So a lower clock saves energy until the idle power outweighs it.
class PowerModel {
 public:
  PowerModel(const Gpu& gpu, const Family& family);

  struct Cost {
    double time_ns = 0;
    double energy_j = 0;  // idle power included
  };
  Cost cost_at(const Activity& activity, double clock) const;
  double idle_w(double clock) const;

  /// Where the chip's temperature settles, and how fast.
  double settled_c(double power_w) const;
  static constexpr double kThermalLagNs = 150e6;
  /// The most that the cooling carries away before the chip slows itself.
  double thermal_limit_w() const;

  const Gpu& gpu() const { return gpu_; }

 private:
  double voltage(double clock) const;

  Gpu gpu_;
  const Family& family_;
  double degrees_per_w_;
  double leakage_;  // beside that under air
};

}  // namespace ridgeline
