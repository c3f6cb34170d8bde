#include "frontends/trace/profiler_cost.h"

#include <cmath>

#include "base/numbers.h"
#include "decode/timeline/lookup.h"
#include "machine/cost/constants.h"

namespace ridgeline {
namespace {

// What defines a host of speed 1, under the profiler.
constexpr double kUsualLaunchNs = 7000;
constexpr double kUsualEmptyNs = 4200;
constexpr double kLoaderOpCostNs = 2000;
constexpr double kOwnWorkNs = 1'000'000;
// The hosts that the constants were fitted on lie between these.
constexpr double kFastestHost = 0.7;
constexpr double kSlowestHost = 1.6;

}  // namespace

ProfilerCost::ProfilerCost(const Timeline& timeline, Span window, const Constants& constants)
    : constants_(constants), has_ops_(timeline.is_simulated()) {
  if (timeline.is_simulated()) return;  // no profiler ran, and its host is a usual one
  std::vector<double> launch_ns;
  std::vector<double> empty_ns;
  bool has_frames = false;
  bool trains = false;
  for (const Thread& thread : timeline.threads) {
    has_frames |= !thread.frames.empty();
    for (const uint32_t index : events_in(timeline, thread, window)) {
      const HostEvent& event = timeline.host[index];
      has_ops_ |= event.kind == HostKind::kOp;
      trains |= is_backward_node(timeline.names[event.name]);
      if (event.call == CallKind::kLaunch) launch_ns.push_back(event.duration_ns());
      if (timeline.names[event.name] == "aten::empty") empty_ns.push_back(event.duration_ns());
    }
  }
  const double by_launch = quantile(launch_ns, 0.4, kUsualLaunchNs) / kUsualLaunchNs;
  const double by_empty = median(empty_ns, by_launch * kUsualEmptyNs) / kUsualEmptyNs;
  slowness_ = std::clamp(std::sqrt(by_launch * by_empty), 0.4, 3.0);
  host_factor_ = std::pow(std::clamp(slowness_, kFastestHost, kSlowestHost),
                          constants.stretch_slowness_exponent);
  if (trains) host_factor_ *= constants.training_stretch_share;

  const bool by_collector = timeline.recording && timeline.recording->recorder == "cupti";
  if (!timeline.gpu.empty())
    stretch_ += constants.stretch_by_cupti * (by_collector ? kCollectorShare : 1);
  if (has_ops_) stretch_ += constants.stretch_by_ops;
  if (timeline.inputs.size() > 1) stretch_ += constants.stretch_by_shapes;
  // `run` notes few frames, and only since it has kept a run profile.
  if (has_frames)
    stretch_ += constants.stretch_by_stacks * (timeline.run_profile ? kOwnFramesShare : 1);
}

RealTime ProfilerCost::real_time(double recorded_ns, Recorded events, const Op& op) const {
  double stretch = stretch_;
  if (stretch > 0 && op.name.starts_with("triton_"))
    stretch += constants_.stretch_by_triton_launcher;
  stretch *= host_factor_;
  const double reach_ns =
      events.calls * constants_.stretched_ns_per_call + events.ops * constants_.stretched_ns_per_op;
  const double stretched_ns = std::min(recorded_ns, reach_ns * slowness_);
  const double rest_ns = recorded_ns - stretched_ns;
  // Where ops are not recorded, an optimiser's Python alone makes a pause of milliseconds.
  const bool is_own_work = rest_ns > kOwnWorkNs * (has_ops_ ? 1 : 10);
  return {stretched_ns / (1 + stretch) + (is_own_work ? 0 : rest_ns), is_own_work ? rest_ns : 0};
}

double ProfilerCost::real_loader_ns(double recorded_ns, Recorded events) const {
  return std::max(recorded_ns / (1 + stretch_),
                  recorded_ns - events.ops * kLoaderOpCostNs * slowness_);
}

}  // namespace ridgeline
