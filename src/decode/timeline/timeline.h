#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/column.h"
#include "base/index.h"
#include "base/io/defects.h"
#include "base/span.h"
#include "base/string_table.h"
#include "decode/timeline/counters.h"
#include "decode/timeline/memory_snapshot.h"
#include "decode/timeline/recording.h"
#include "decode/timeline/run_profile.h"
#include "job/ops/accesses.h"
#include "job/ops/exchange.h"
#include "job/ops/launch.h"
#include "machine/hardware/device.h"

namespace ridgeline {

enum class HostKind : uint8_t { kAnnotation, kOp, kCall, kFrame };
inline constexpr size_t kHostKindCount = 4;

/// What a call into the CUDA or HIP runtime does, as far as dependencies go.
enum class CallKind : uint8_t {
  kOther,
  kLaunch,
  kGraphLaunch,
  kCopy,  // or memset
  kStreamSync,
  kDeviceSync,
  kEventSync,
  kEventRecord,
  kStreamWait,
  kAllocate,
  kFree,
};

/// A user annotation, a framework op, a runtime call or a Python frame.
struct HostEvent : Span {
  StringId name = 0;
  StringId inputs = 0;        // in Timeline::inputs
  uint32_t id = kNone;        // an op's external id; a call's correlation id
  uint32_t sequence = kNone;  // shared by a forward op and its backward
  uint32_t parent = kNone;    // Python frames nest among themselves, apart from the rest
  uint16_t thread = 0;
  HostKind kind = HostKind::kOp;
  CallKind call = CallKind::kOther;
};

struct GpuEvent : Span {
  uint64_t bytes = 0;  // of a copy, a memset or a collective; 0 if unknown
  StringId name = 0;
  uint32_t correlation = kNone;
  uint32_t external_id = kNone;
  uint32_t launch = kNone;  // the call in Timeline::host; all nodes of a graph share one
  uint32_t op = kNone;      // the innermost op around the launch
  uint32_t blocks = 0;      // in a kernel's grid; 0 if unknown
  uint16_t stream = 0;
  uint16_t block_threads = 0;    // 0 if unknown
  uint16_t shared_16_bytes = 0;  // of a block, in units that keep the event at 56 bytes
  uint8_t registers = 0;         // of a thread
  GpuKind kind = GpuKind::kKernel;

  LaunchShape shape() const {
    return {double(blocks), double(block_threads), double(registers), 16.0 * shared_16_bytes};
  }
  void set_block(double threads, double thread_registers, double shared_bytes) {
    block_threads = static_cast<uint16_t>(std::clamp(threads, 0.0, 65535.0));
    registers = static_cast<uint8_t>(std::clamp(thread_registers, 0.0, 255.0));
    shared_16_bytes = static_cast<uint16_t>(std::clamp((shared_bytes + 15) / 16, 0.0, 65535.0));
  }
};

/// A stream's wait for an event, in the few traces that record which event it was.
struct RecordedWait {
  uint32_t wait_correlation = kNone;
  uint32_t record_correlation = kNone;
  int64_t waiting_stream = 0;  // as Stream::id
  int64_t recording_stream = 0;
};

/// An event of PyTorch's allocator, with its totals afterwards.
struct Allocation {
  int64_t time_ns = 0;
  uint64_t address = 0;
  double bytes = 0;  // negative when freed
  double allocated_bytes = 0;
  float reserved_bytes = 0;  // exact, since the allocator reserves whole MiB
  int16_t device = -1;       // the host's
  uint16_t thread = 0;
};

/// The ops and annotations from which a CUDA graph was made, by start time. They nest among
/// themselves.
using Capture = std::vector<HostEvent>;

struct Thread {
  // Indices into Timeline::host, by start time, parents before their children.
  std::vector<uint32_t> events;
  std::vector<uint32_t> frames;
};

struct Stream {
  int64_t device = 0;
  int64_t id = 0;
};

struct AutoRun;
struct Program;
struct WholeRun;
struct RankNotes;

/// What one process recorded. Times count from the first usable event.
struct Timeline {
  std::string path;
  StringTable names;
  StringTable inputs;  // an op's recorded arguments, as `pack_inputs` writes them

  Column<HostEvent> host;  // in file order
  Column<GpuEvent> gpu;    // by start time
  std::vector<RecordedWait> waits;
  std::vector<ExchangeNote> exchanges;
  Column<Allocation> allocations;
  std::vector<PowerSample> samples;
  std::vector<OpAccesses> accesses;                      // of one step, from `run --tensors`
  std::map<std::string, Capture, std::less<>> captures;  // by number, from `run --graphs`
  std::vector<Counters> counters;
  std::vector<LoggedSample> log;
  std::vector<Thread> threads;
  std::vector<Stream> streams;
  std::vector<Device> devices;

  /// From the first event to the last, without the frames, which also span the profiler's own start
  /// and stop.
  Span span;
  int64_t origin_ns = 0;  // the recording's clock at time 0, for aligning ranks
  bool is_pytorch = true;
  bool is_rocprof = false;
  std::optional<int> rank;
  uint32_t world_size = 0;  // 0 if unknown
  std::optional<double> peak_allocated_bytes;
  std::optional<Recording> recording;         // if `ridgeline run` made it
  std::optional<RunProfile> run_profile;      // likewise
  std::shared_ptr<const AutoRun> auto_run;    // of `run --apply auto`
  std::shared_ptr<const Program> program;     // of a simulated script, whose replay the events show
  std::shared_ptr<const WholeRun> whole_run;  // likewise
  std::optional<MemoryCrash> crash;
  std::optional<MemorySnapshot> snapshot;
  std::shared_ptr<RankNotes> rank_notes;
  Defects defects;

  /// Counters, a log, a dump and the like, which add to a trace rather than stand for a process.
  bool is_auxiliary() const {
    return host.empty() && gpu.empty() &&
           (!counters.empty() || !log.empty() || crash || snapshot || rank_notes);
  }
  bool is_simulated() const { return recording && recording->recorder == "simulated"; }
  std::string_view name_of(uint32_t host_index) const { return names[host[host_index].name]; }
};

}  // namespace ridgeline
