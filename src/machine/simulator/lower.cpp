#include "machine/simulator/lower.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/numbers.h"
#include "machine/cost/constants.h"
#include "machine/simulator/op_time.h"

namespace ridgeline {
namespace {

/// Adds a node for each action's host time, and one for each action on a stream.
///
/// The first pass only counts, and learns where each lane and event ends. The second starts from
/// those ends, as the step before, and so links one step to the next.
class Linker {
 public:
  Linker(const Program& program, const Machine& machine)
      : program_(program), machine_(machine), streams_(program.streams), events_(program.events) {}

  Graph link() && {
    add_step();
    is_counting_ = false;
    graph_.reserve(counted_nodes_, counted_edges_);
    for (Place* place : {&host_, &workers_}) ++place->steps_back;
    for (std::vector<Place>* places : {&streams_, &events_}) {
      for (Place& place : *places) ++place.steps_back;
    }
    queued_before_ = std::move(queued_);
    queued_ = {};
    add_step();
    return std::move(graph_);
  }

 private:
  struct Place {
    uint32_t node = kNone;
    uint16_t steps_back = 0;
  };

  void wait_for(Place place, Wait wait, double lag_ns = 0) {
    if (is_counting_) {
      ++counted_edges_;
    } else if (place.node != kNone) {
      graph_.depend({place.node, wait, place.steps_back, lag_ns});
    }
  }

  uint32_t add(Node node) {
    if (is_counting_) return counted_nodes_++;
    const bool is_timed = node.lane == Lane::kLoaderWorkers
                              ? program_.loader.workers > 0
                              : node.lane == Lane::kHost && node.action->is_timed;
    if (is_timed) {
      node.uncertainty = kCalibratedHostUncertainty;
    } else if (const std::optional<Calibration>& calibration = program_.calibration) {
      const bool on_gpu = node.lane == Lane::kStream;
      node.duration_ns *= std::exp(on_gpu ? calibration->gpu_bias * kMeasuredUncertainty
                                          : calibration->host_bias * kHostUncertainty);
      if (!on_gpu)
        node.uncertainty =
            std::lerp(kHostUncertainty, kCalibratedHostUncertainty, calibration->host_known);
    } else if (node.lane != Lane::kStream) {
      node.uncertainty = program_.host_uncertainty.value_or(node.uncertainty);
    }
    return graph_.add(node);
  }

  void add_step() {
    undrained_.resize(streams_.size());
    std::iota(undrained_.begin(), undrained_.end(), 0);
    if (program_.loader.period_ns > 0) {
      const uint32_t node = add(
          {Lane::kLoaderWorkers, Resource::kUnknown, program_.loader.period_ns, kHostUncertainty});
      wait_for(workers_, Wait::kLoaderWorkers);
      workers_ = {node};
    }
    for (const Op& op : program_.ops) {
      const std::vector<Estimate> times =
          is_counting_ ? std::vector<Estimate>() : time_launches(op, machine_);
      size_t launches = 0;
      for (const Action& action : op.actions) {
        add_host(op, action);
        if (action.kind == Action::Kind::kLaunch)
          add_kernel(op, action, is_counting_ ? Estimate() : times[launches++]);
        if (action.kind == Action::Kind::kRecord) events_[action.event] = streams_[action.stream];
        if (action.kind == Action::Kind::kStreamWait || action.kind == Action::Kind::kStall)
          hold_stream(op, action);
      }
    }
  }

  void add_host(const Op& op, const Action& action) {
    const bool waits = action.kind == Action::Kind::kSync || action.kind == Action::Kind::kLoad;
    if (action.host_ns <= 0 && !waits && host_.node != kNone && host_.steps_back == 0) return;
    const uint32_t node =
        add({Lane::kHost, Resource::kUnknown, action.host_ns, kHostUncertainty, &op, &action});
    wait_for(host_, op.thread == thread_ ? Wait::kHostOrder : Wait::kThreadHandOff);
    host_ = {node};
    thread_ = op.thread;
    if (action.kind == Action::Kind::kLoad) wait_for(workers_, Wait::kLoaderWorkers);
    if (action.kind == Action::Kind::kLaunch) wait_for(oldest_queued(), Wait::kQueueFull);
    if (action.kind != Action::Kind::kSync) return;
    const double wake_ns = program_.latencies.wake_ns;
    if (action.event != kNone) return wait_for(events_[action.event], Wait::kSync, wake_ns);
    if (action.stream != kEveryStream)
      return wait_for(streams_[action.stream], Wait::kSync, wake_ns);
    std::sort(undrained_.begin(), undrained_.end());
    undrained_.erase(std::unique(undrained_.begin(), undrained_.end()), undrained_.end());
    for (const uint16_t stream : undrained_) wait_for(streams_[stream], Wait::kSync, wake_ns);
    undrained_.clear();
  }

  void extend(uint16_t stream, uint32_t node) {
    streams_[stream] = {node};
    if (undrained_.empty() || undrained_.back() != stream) undrained_.push_back(stream);
  }

  /// The kernel that must leave the queue before one more can enter.
  Place oldest_queued() const {
    if (queued_.size() >= kLaunchQueueDepth) return {queued_[queued_.size() - kLaunchQueueDepth]};
    const size_t a_step = queued_before_.size();
    if (a_step == 0) return {};
    const size_t behind = kLaunchQueueDepth - queued_.size() - 1;
    return {queued_before_[a_step - 1 - behind % a_step],
            static_cast<uint16_t>(1 + behind / a_step)};
  }

  void add_kernel(const Op& op, const Action& action, Estimate time) {
    const Latencies& latencies = program_.latencies;
    const Resource resource = resource_of(action.traits, op.work.get(), machine_.gpu);
    const uint32_t node =
        add({Lane::kStream, resource,
             action.repeats * time.ns /
                 (resource == Resource::kCompute ? program_.recorded_throttle : 1),
             share(time.uncertainty_ns, time.ns), &op, &action});
    const bool follows_in_graph = action.in_graph && action.host_ns <= 0;
    wait_for(host_, Wait::kLaunch, latencies.launch_ns);
    wait_for(streams_[action.stream], Wait::kStreamOrder,
             action.repeats * (follows_in_graph ? latencies.graph_gap_ns
                                                : action.gap_ns.value_or(latencies.kernel_gap_ns)));
    extend(action.stream, node);
    if (!follows_in_graph) queued_.push_back(node);
  }

  void hold_stream(const Op& op, const Action& action) {
    const uint32_t node = add({Lane::kStream, Resource::kUnknown, action.repeats * action.gpu_ns,
                               kMeasuredUncertainty, &op, &action});
    wait_for(streams_[action.stream], Wait::kStreamOrder);
    action.kind == Action::Kind::kStall ? wait_for(host_, Wait::kLaunch)
                                        : wait_for(events_[action.event], Wait::kEvent);
    extend(action.stream, node);
  }

  const Program& program_;
  const Machine& machine_;
  bool is_counting_ = true;
  uint32_t counted_nodes_ = 0;
  size_t counted_edges_ = 0;
  Graph graph_;
  Place host_;
  Place workers_;
  std::vector<Place> streams_;
  std::vector<Place> events_;
  std::vector<uint16_t> undrained_;  // streams with work since the last sync of the whole device
  std::vector<uint32_t> queued_;
  std::vector<uint32_t> queued_before_;
  uint16_t thread_ = 0;
};

}  // namespace

Graph lower(const Program& program, const Machine& machine) {
  return Linker(program, machine).link();
}

}  // namespace ridgeline
