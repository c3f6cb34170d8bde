#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/column.h"
#include "profile/oddities.h"
#include "profile/recording.h"
#include "profile/string_table.h"

namespace ridgeline {

/// An index or id that points nowhere.
inline constexpr uint32_t kNone = UINT32_MAX;

struct Span {
  int64_t start_ns = 0;
  int64_t end_ns = 0;

  double duration_ns() const { return static_cast<double>(end_ns - start_ns); }
  bool holds(int64_t time_ns) const { return start_ns <= time_ns && time_ns < end_ns; }
};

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

enum class GpuKind : uint8_t { kKernel, kCopy, kMemset };

struct GpuEvent : Span {
  uint64_t bytes = 0;  // of a copy, a memset or a collective; 0 if unknown
  StringId name = 0;
  uint32_t correlation = kNone;
  uint32_t external_id = kNone;
  uint32_t launch = kNone;  // the call in Timeline::host; all nodes of a graph share one
  uint32_t op = kNone;      // the innermost op around the launch
  uint32_t blocks = 0;      // in a kernel's grid; 0 if unknown
  uint16_t stream = 0;
  GpuKind kind = GpuKind::kKernel;
};

/// A stream's wait for an event, in the few traces that record which event it was.
struct RecordedWait {
  uint32_t wait_correlation = kNone;
  uint32_t record_correlation = kNone;
  int64_t waiting_stream = 0;  // as Stream::id
  int64_t recording_stream = 0;
};

struct Thread {
  // Indices into Timeline::host, by start time, parents before their children.
  std::vector<uint32_t> events;
  std::vector<uint32_t> frames;
};

struct Stream {
  int64_t device = 0;
  int64_t id = 0;
};

struct Device {
  int64_t id = 0;
  std::string name;
  int sms = 0;
  int compute_major = 0;
  double memory_bytes = 0;
};

/// What one process recorded. Times count from the first usable event.
struct Timeline {
  std::string path;
  StringTable names;
  StringTable inputs;  // an op's recorded arguments, as `pack_inputs` writes them

  Column<HostEvent> host;  // in file order
  Column<GpuEvent> gpu;    // by start time
  std::vector<RecordedWait> waits;
  std::vector<Thread> threads;
  std::vector<Stream> streams;
  std::vector<Device> devices;

  int64_t origin_ns = 0;  // the recording's clock at time 0, for aligning ranks
  std::optional<int> rank;
  std::optional<double> peak_allocated_bytes;
  std::optional<Recording> recording;  // if `ridgeline run` made it
  Oddities oddities;

  std::string_view name_of(uint32_t host_index) const { return names[host[host_index].name]; }
};

}  // namespace ridgeline
