#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "frontends/trace/workload.h"
#include "job/program/program.h"

namespace ridgeline {

/// What waited for what, among the GPU events of one window and the calls that block on them.
///
/// Few traces record which event a wait was for, or even which stream waited, so this is inferred
/// from what the times allow. A kernel waits for another stream if it is the first launch after a
/// wait call and that stream's work had ended; or if it started late, just as that work ended.
class Waits {
 public:
  /// `events` are indices into the timeline's GPU events, in order of launch.
  Waits(const Workload& workload, Span window, std::span<const uint32_t> events);

  /// The events on other streams that this one waited for. They may precede the window.
  std::span<const uint32_t> producers_of(uint32_t event) const;

  /// The event that a blocking call returned after, or kNone.
  uint32_t awaited_by(const HostEvent& sync) const;

  /// An event's time on its stream, less any overlap with the one before.
  double own_time_ns(uint32_t event) const;

  /// How long an event stood ready and did not run, if that was too long to be latency. Inside a
  /// graph this is nodes that were not recorded; elsewhere, mostly a wait for another stream's SMs.
  double stall_ns(uint32_t event) const;
  /// Whether a stall before this event would be inside a graph that was already running.
  bool hides_work(uint32_t event) const;

  /// The event of the window that stands where `event` stood in the step before, or kNone.
  uint32_t counterpart_of(uint32_t event) const;

  /// The means as recorded, which make a replay add up.
  const Latencies& latencies() const { return latencies_; }
  /// Before a queued kernel of this name. It varies with what the GPU must set up.
  std::optional<double> mean_gap_ns(StringId kernel) const;
  /// The median, which leaves out the pauses of the profiler.
  double usual_kernel_gap_ns() const { return usual_kernel_gap_ns_; }

 private:
  void collect(Span window, std::span<const uint32_t> events);
  void infer_stream_waits(std::span<const uint32_t> events);
  void add_recorded_waits(std::span<const uint32_t> events);
  void measure_latencies(std::span<const uint32_t> events);

  int64_t launch_ns(uint32_t event) const;
  /// When the last of the work that an event waited for had ended.
  int64_t free_ns(uint32_t event) const;
  bool follows_in_graph(uint32_t event) const;
  uint32_t before_on_stream(uint32_t event) const;
  /// The stream's last event that was launched before one time, and had ended by another.
  uint32_t last_done(size_t stream, int64_t launched_before_ns, int64_t ended_by_ns) const;
  uint32_t last_launched(size_t stream, int64_t before_ns) const;

  const Workload& workload_;
  const Timeline& timeline_;
  int64_t window_start_ns_;
  std::vector<std::vector<uint32_t>> by_stream_;  // in order, from shortly before the window
  uint32_t first_event_ = 0;
  std::vector<uint32_t> before_on_stream_;  // of each event from that one on
  std::vector<size_t> before_window_;       // how many of each stream's precede it
  std::vector<uint32_t> wait_calls_;        // by start time
  std::vector<uint32_t> record_calls_;
  std::vector<uint32_t> sync_calls_;
  std::unordered_map<uint32_t, std::vector<uint32_t>> producers_;
  Latencies latencies_;
  std::unordered_map<StringId, double> gap_by_name_ns_;
  double usual_kernel_gap_ns_ = 0;
};

}  // namespace ridgeline
