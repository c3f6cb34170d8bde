#pragma once

#include <vector>

#include "decode/timeline/timeline.h"
#include "frontends/trace/collectives.h"
#include "frontends/trace/op_calls.h"
#include "frontends/trace/origins.h"
#include "frontends/trace/served_steps.h"
#include "frontends/trace/steps.h"
#include "job/ops/kernel_names.h"
#include "job/transformer/transformer.h"

namespace ridgeline {

/// What the user says of a job that serves a model.
struct ServingOptions {
  std::string kind;  // of the steps to describe; empty for the one that takes the most time
  std::optional<Transformer> model;
};

/// What a recorded job does: its steps, its ops and their work. It refers to the timeline.
struct Workload {
  /// Throws `Error` if there are no steps of the kind.
  explicit Workload(const Timeline& recorded, const ServingOptions& serving = {});
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  const KernelTraits& traits(const GpuEvent& event) const { return traits_by_name[event.name]; }
  bool is_on_device(const GpuEvent& event) const {
    return timeline.streams[event.stream].device == device;
  }
  bool is_in_graph(const GpuEvent& event) const {
    return event.launch != kNone && timeline.host[event.launch].call == CallKind::kGraphLaunch;
  }
  /// The op call that launched a GPU event, or null.
  const OpCall* call_of(uint32_t gpu_index) const {
    const uint32_t call = ops.call_of_event[gpu_index];
    return call == kNone ? nullptr : &ops.calls[call];
  }

  /// The collective that a GPU event is, or null.
  const CollectiveCall* collective_of(uint32_t gpu_index) const;

  const Timeline& timeline;
  int64_t device;  // the busiest one, which the steps are about
  std::vector<KernelTraits> traits_by_name;
  std::vector<uint32_t> launched;
  Steps steps;
  OpCalls ops;
  std::vector<CollectiveCall> collectives;
  Origins origins{timeline};  // it remembers its answers, so only one thread may ask
  ServedSteps served;
  std::optional<Transformer> model;
  bool launches_block = false;  // as under CUDA_LAUNCH_BLOCKING
  bool has_model_shapes = false;
  bool is_as_timed = true;  // whether `steps` are like those that a recording timed
};

/// Whether a host event is the wait for a batch from a DataLoader.
bool is_data_loader(const Timeline& timeline, const HostEvent& event);

}  // namespace ridgeline
