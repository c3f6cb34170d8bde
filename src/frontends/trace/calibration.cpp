#include "frontends/trace/calibration.h"

#include <fmt/core.h>

#include <cmath>
#include <span>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "machine/simulator/replay.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr double kMaxBias = 25;
constexpr double kUsualBias = 2;  // past this, both sides must be wrong
constexpr double kMaxSlowerHost = 1.5;

void scale_host(Program& program, double scale) {
  program.host_slowness *= scale;
  for (Op& op : program.ops) scale_untimed(op, scale);
}

/// By how much the step lengthens with the host's work: 1 in proportion, 0 not at all.
double host_sensitivity(Program program, const Machine& machine) {
  constexpr double kNudge = 0.05;
  const double step_ms = Replay(program, machine).step_ms();
  scale_host(program, 1 + kNudge);
  return std::clamp(share(Replay(program, machine).step_ms() - step_ms, kNudge * step_ms), 0.0,
                    1.0);
}

/// The time that the model's call took shows the host's speed even when the GPU is slower, unless
/// the call had to wait: for a sync, or for room in the queue of launches.
bool calibrate_host(Program& program, const Timing& timing) {
  constexpr double kMaxOfStep = 0.92;
  const double call_ns = timing.model_call_ms.value_or(0) * kNsPerMs;
  double host_ns = 0;
  double unqueued_ns = 0;  // of the kernels that must have run before the last is launched
  size_t launches = 0;
  for (size_t i = program.ops_through_head(); i-- > 0;) {
    const Op& op = program.ops[i];
    host_ns += op.host_ns();
    if (op.launches() && ++launches > kLaunchQueueDepth) unqueued_ns += op.gpu_ns();
  }
  if (host_ns <= 0 || unqueued_ns >= 0.8 * call_ns ||
      call_ns > kMaxOfStep * timing.step_ms * kNsPerMs)
    return false;
  // A call that is far slower than its trace has work of its own, such as planning for new shapes.
  const double scale = call_ns / host_ns;
  const double everywhere = std::min(scale, kMaxSlowerHost);
  scale_host(program, everywhere);
  for (Op& op : std::span(program.ops).first(program.ops_through_head()))
    scale_untimed(op, scale / everywhere);
  return true;
}

/// Within the usual bias, each side moves by its weight. With none for the host, that never moves.
void solve(Program& program, const Machine& machine, const Timing& timing,
           std::optional<double> host_weight, double gpu_weight) {
  const auto step_ms_at = [&](double bias) {
    const double usual = std::clamp(bias, -kUsualBias, kUsualBias);
    program.calibration = {host_weight ? bias - (1 - *host_weight) * usual : 0,
                           bias - (1 - gpu_weight) * usual};
    return Replay(program, machine).step_ms();
  };
  double low = -kMaxBias - kUsualBias;
  double high = -low;
  const Range reach{step_ms_at(low), step_ms_at(high)};
  if (timing.must_fit && !(timing.step_ms >= reach.low && timing.step_ms <= reach.high)) {
    throw Error(fmt::format(
        "a step of {:g} ms does not fit this trace, whose kernels and launches allow {} to {}. "
        "Check that --step-ms is one step, in milliseconds.",
        timing.step_ms, format_ms(reach.low), format_ms(reach.high)));
  }
  while (high - low > 1e-5) {
    const double middle = (low + high) / 2;
    (step_ms_at(middle) < timing.step_ms ? low : high) = middle;
  }
}

/// No fix may take credit for time that was not observed.
void set_aside_unexplained(Program& program, const Machine& machine, const Timing& timing) {
  constexpr double kFarLonger = 1.25;
  const double estimate_ms = Replay(program, machine).step_ms();
  if (timing.step_ms <= kFarLonger * std::max(estimate_ms, timing.profiled_ms)) return;
  const double explained_ms =
      std::clamp(timing.profiled_ms, estimate_ms, kMaxSlowerHost * estimate_ms);
  program.pauses.push_back({Pause::Kind::kUnexplained, (timing.step_ms - explained_ms) * kNsPerMs});
}

void absorb_host_bias(Program& program) {
  if (!program.calibration) return;
  const double scale =
      std::exp(std::exchange(program.calibration->host_bias, 0) * kHostUncertainty);
  scale_host(program, scale);
  if (program.loader.workers == 0) program.loader.period_ns *= scale;  // it was not timed
}

}  // namespace

void calibrate(Program& program, const Machine& machine, const Timing& timing) {
  set_aside_unexplained(program, machine, timing);
  const bool is_host_timed = calibrate_host(program, timing);
  // Or a stall in the timing would be blamed on a host that is known to keep ahead.
  if (is_host_timed && host_sensitivity(program, machine) < 0.5)
    return solve(program, machine, timing, std::nullopt, 1);
  solve(program, machine, timing, 1, 1);
  const double host_share = host_sensitivity(program, machine);
  solve(program, machine, timing, host_share, 1 - host_share);
  if (program.calibration) program.calibration->host_known = is_host_timed ? 1 : host_share;
  absorb_host_bias(program);
}

void scale_untimed(Op& op, double scale) {
  for (Action& action : op.actions) action.host_ns *= action.is_timed ? 1 : scale;
}

double gpu_bound_ms(Program program, const Machine& machine) {
  constexpr double kNextToNothing = 1e-3;
  scale_host(program, kNextToNothing);
  return Replay(program, machine).step_ms();
}

}  // namespace ridgeline
