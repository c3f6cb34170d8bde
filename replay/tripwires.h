// Catches work that goes round the dispatcher.
//
// Whatever reaches the GPU must call CUDA, or at least ask PyTorch for the current stream. So every
// such import, in every library of the process, is diverted to settle first, unless it is known to
// be harmless. That covers syncs, events, collectives, Triton, extensions and other threads alike.
//
// The same wires tell what an op does inside. One that only launches can be owed. One that meets a
// barrier, such as a sync or a copy from the host, cannot.
#pragma once

#include <c10/core/Storage.h>

#include <cstdint>
#include <utility>

namespace ridgeline::replay {

/// Called on any thread.
class TripwireListener {
 public:
  virtual ~TripwireListener() = default;
  virtual void before_outside_work() = 0;
  virtual void before_settings_change() = 0;
  /// Another library is about to be given this memory.
  virtual void before_export(const c10::Storage& storage) = 0;
};

void lay_tripwires(TripwireListener& listener);
/// In the libraries that have been loaded since.
void extend_tripwires();

/// Whether any stream has been made to wait for another, as streams that share memory must.
bool have_streams_met();

/// Whether all work since this thread last waited for the default stream has been launches by
/// ATen's ops on it. Then nothing in flight touches the host's memory, or is awaited anywhere else.
bool is_only_aten_in_flight();
/// Any other work, on any thread.
void note_outside_call();
/// This thread is about to wait for the default stream.
void note_wait();

/// The handler for a call that cannot be part of a graph.
void at_barrier(const uintptr_t* arguments);

/// While one lives, this thread's calls are the engine's own work, and settle nothing.
class OwnWork {
 public:
  OwnWork() : was_under_way_(std::exchange(is_under_way_, true)) {}
  OwnWork(const OwnWork&) = delete;
  ~OwnWork() { is_under_way_ = was_under_way_; }

  static bool is_under_way() { return is_under_way_; }

 private:
  static inline thread_local bool is_under_way_ = false;
  bool was_under_way_;
};

class BarrierWatch {
 public:
  BarrierWatch();
  /// On this thread, since the watch was made.
  bool met_barrier() const;

 private:
  uint64_t barriers_before_;
};

}  // namespace ridgeline::replay
