#pragma once

#include <optional>
#include <vector>

#include "decode/kineto/fields.h"
#include "decode/timeline/timeline.h"

namespace ridgeline::kineto {

/// A pid and a tid. Those that are not numbers are hashed.
struct Track {
  int64_t process = 0;
  int64_t thread = 0;
  auto operator<=>(const Track&) const = default;
};

/// The top-level members of a trace, which may come before or after its events.
struct Envelope {
  std::vector<Device> devices;
  std::optional<int> rank;
  uint32_t world_size = 0;
  std::optional<int64_t> base_time_ns;
  std::optional<Recording> recording;
  std::optional<RunProfile> run_profile;
  std::shared_ptr<const AutoRun> auto_run;
  std::vector<OpAccesses> accesses;
  std::optional<MemoryCrash> crash;
};

/// One parsing thread's own strings, still escaped. They last from batch to batch, so that each
/// is cleaned and entered in the timeline once.
struct LocalStrings {
  StringTable names;
  StringTable inputs;
  std::vector<StringId> timeline_names;  // by local id; kNone until entered
  std::vector<StringId> timeline_inputs;
  std::vector<std::optional<Defect>> name_faults;
  FieldReader fields;  // with the text that it has seen between values
};

/// What was read from one piece of text. Strings are ids in `LocalStrings`; each event's track
/// stands beside it.
struct Batch {
  std::vector<std::pair<HostEvent, Track>> host;
  std::vector<std::pair<GpuEvent, Track>> gpu;
  std::vector<std::pair<Allocation, Track>> allocations;
  std::vector<RecordedWait> waits;
  std::vector<ExchangeNote> exchanges;
  std::vector<PowerSample> samples;
  std::optional<double> peak_allocated_bytes;
  Envelope envelope;
  Defects defects;
  uint64_t records = 0;  // objects with a phase, kept or not

  /// Empties the batch and keeps its memory.
  void clear() {
    host.clear();
    gpu.clear();
    allocations.clear();
    *this = {std::move(host), std::move(gpu), std::move(allocations)};
  }
};

}  // namespace ridgeline::kineto
