#include "decode/kineto/assembler.h"

#include "base/io/json_cursor.h"
#include "base/lists.h"
#include "decode/timeline_builder.h"

namespace ridgeline::kineto {

uint16_t Assembler::TrackNumbers::number(const Track& track) {
  if (last_ && last_->first == track) return last_->second;
  last_ = *numbers_.try_emplace(track, static_cast<uint16_t>(numbers_.size())).first;
  return last_->second;
}

StringId Assembler::enter_name(StringId local, LocalStrings& strings) {
  StringId& id = strings.timeline_names[local];
  std::optional<Defect>& fault = strings.name_faults[local];
  if (id == kNone) {
    const Unescaped name = unescape(strings.names[local]);
    id = timeline_.names.intern(name.text);
    if (name.had_unknown_escape) fault = Defect::kUnknownEscape;
    if (name.had_garbage) fault = Defect::kGarbageInName;
  }
  if (fault) timeline_.defects.add(*fault);
  return id;
}

void Assembler::append(const Batch& batch, LocalStrings& strings) {
  strings.timeline_names.resize(strings.names.size(), kNone);
  strings.name_faults.resize(strings.names.size());
  strings.timeline_inputs.resize(strings.inputs.size(), kNone);

  for (const auto& [read, track] : batch.host) {
    timeline_.host.push_back(read);
    HostEvent& event = timeline_.host.end()[-1];
    event.name = enter_name(read.name, strings);
    StringId& inputs = strings.timeline_inputs[read.inputs];
    if (inputs == kNone) inputs = timeline_.inputs.intern(strings.inputs[read.inputs]);
    event.inputs = inputs;
    event.thread = threads_.number(track);
  }
  for (const auto& [allocation, track] : batch.allocations) {
    timeline_.allocations.push_back(allocation);
    timeline_.allocations.end()[-1].thread = threads_.number(track);
  }
  timeline_.threads.resize(threads_.size());
  for (auto [event, track] : batch.gpu) {
    event.name = enter_name(event.name, strings);
    event.stream = streams_.number(track);
    if (event.stream == timeline_.streams.size()) {
      timeline_.streams.push_back({track.process, track.thread});
    }
    timeline_.gpu.push_back(event);
  }
  timeline_.waits.insert(timeline_.waits.end(), batch.waits.begin(), batch.waits.end());
  ridgeline::append(timeline_.exchanges, batch.exchanges);
  ridgeline::append(timeline_.samples, batch.samples);
  timeline_.peak_allocated_bytes =
      std::max(timeline_.peak_allocated_bytes, batch.peak_allocated_bytes);
  timeline_.defects.merge(batch.defects);

  const Envelope& envelope = batch.envelope;
  ridgeline::append(timeline_.devices, envelope.devices);
  if (const std::optional<Recording>& recording = envelope.recording) {
    timeline_.recording = recording;
    timeline_.peak_allocated_bytes =
        std::max(timeline_.peak_allocated_bytes, recording->peak_allocated_bytes);
    if (recording->dropped > 0)
      timeline_.defects.add(Defect::kDroppedRecord, {}, static_cast<uint64_t>(*recording->dropped));
  }
  ridgeline::append(timeline_.accesses, envelope.accesses);
  timeline_.world_size = std::max(timeline_.world_size, envelope.world_size);
  if (envelope.run_profile) timeline_.run_profile = envelope.run_profile;
  if (envelope.auto_run) timeline_.auto_run = envelope.auto_run;
  if (envelope.crash) timeline_.crash = envelope.crash;
  if (envelope.rank) timeline_.rank = envelope.rank;
  if (envelope.base_time_ns) timeline_.origin_ns = *envelope.base_time_ns;
  records_ += batch.records;
  check_size(timeline_, memory_limit_bytes_);
}

}  // namespace ridgeline::kineto
