#include "machine/simulator/replay.h"

#include <cmath>

#include "base/numbers.h"

namespace ridgeline {

Replay::Replay(const Program& program, const Machine& machine)
    : graph_(lower(program, machine)),
      schedule_(graph_),
      power_(apply_governor(graph_, schedule_, machine)),
      paused_ms_(program.paused_ns() / kNsPerMs) {
  for (const Pause& pause : program.pauses)
    unexplained_ms_ += pause.kind == Pause::Kind::kUnexplained ? pause.ns / kNsPerMs : 0;
}

double Replay::step_ms() const { return schedule_.step_ns() / kNsPerMs + paused_ms_; }

std::optional<Power> Replay::power() const {
  if (!power_ || step_ms() <= 0) return std::nullopt;
  // Kernels on several streams are each charged for the whole chip, and can add up to too much.
  const double energy_j = std::min(power_->active_j + power_->idle_w * step_ms() / 1e3,
                                   power_->limit_w * step_ms() / 1e3);
  return Power{
      1e3 * energy_j / step_ms(),
      energy_j,
      power_->sm_mhz,
      power_->temperature_c,
      power_->is_throttled ? std::vector<std::string>{"power-cap"} : std::vector<std::string>(),
      false};
}

std::optional<Power> capped_power(const Replay& replay, const Machine& machine) {
  std::optional<Power> power = replay.power();
  const std::string why = power ? why_cap_is_missed(machine.clock_policy, power->power_w) : "";
  if (!why.empty()) throw MissedCap(*machine.gpu, why);
  return power;
}

Range Replay::step_ms_range() const {
  // A change may remove all of what is unexplained, or none of it.
  const double explained_ms = paused_ms_ - unexplained_ms_;
  const double spread = std::exp(kPauseUncertainty);
  return {std::min(step_ms(), biased_step_ns(graph_, -1) / kNsPerMs + explained_ms / spread),
          std::max(step_ms(), biased_step_ns(graph_, 1) / kNsPerMs + paused_ms_ * spread)};
}

}  // namespace ridgeline
