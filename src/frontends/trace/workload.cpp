#include "frontends/trace/workload.h"

#include <algorithm>
#include <map>

#include "base/lists.h"
#include "base/parallel.h"
#include "frontends/trace/graph_shapes.h"
#include "frontends/trace/overheads.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

int64_t busiest_device(const Timeline& timeline) {
  std::vector<double> by_stream_ns(timeline.streams.size());
  for (const GpuEvent& event : timeline.gpu) by_stream_ns[event.stream] += event.duration_ns() + 1;
  std::map<int64_t, double> by_device_ns;
  for (size_t i = 0; i < by_stream_ns.size(); ++i) {
    by_device_ns[timeline.streams[i].device] += by_stream_ns[i];
  }
  const auto busiest = std::max_element(by_device_ns.begin(), by_device_ns.end(),
                                        [](auto& a, auto& b) { return a.second < b.second; });
  return busiest == by_device_ns.end() ? 0 : busiest->first;
}

std::vector<KernelTraits> traits_of_names(const Timeline& timeline) {
  std::vector<KernelTraits> traits(timeline.names.size());
  std::vector<bool> known(timeline.names.size());
  for (const GpuEvent& event : timeline.gpu) {
    if (known[event.name]) continue;
    known[event.name] = true;
    traits[event.name] = kernel_traits(timeline.names[event.name]);
  }
  return traits;
}

/// The user's own marks stand if each holds one forward pass or, unless a kind is asked for,
/// several.
void choose_steps(Workload& workload, std::string_view kind) {
  std::vector<Step>& passes = workload.served.list;
  Steps& steps = workload.steps;
  if (!kind.empty() && !any_in(passes, [&](const Step& pass) { return pass.batch->kind == kind; }))
    throw Error(workload.timeline.path + ": it has no steps of the kind '" + std::string(kind) +
                "'. Leave out --kind to see which it has.");
  if (passes.empty()) return;
  const bool is_marked = steps.source == StepSource::kProfilerStep;
  const auto holds_several = [&](const Step& step) {
    return std::count_if(passes.begin(), passes.end(),
                         [&](const Step& pass) { return step.host.holds(pass.host.start_ns); }) > 1;
  };
  if (is_marked && kind.empty() && any_in(steps.list, holds_several)) return;
  const bool is_one_each =
      is_marked && std::equal(passes.begin(), passes.end(), steps.list.begin(), steps.list.end(),
                              [](const Step& pass, const Step& step) {
                                return step.host.holds(pass.host.start_ns);
                              });
  for (size_t i = 0; is_one_each && i < passes.size(); ++i)
    passes[i] = {steps.list[i].host, steps.list[i].gpu_events, steps.list[i].number,
                 passes[i].batch};
  steps = {steps_of_kind(workload.timeline, passes, kind),
           is_one_each ? StepSource::kProfilerStep : StepSource::kForwardPass};
  const std::optional<Recording>& recording = workload.timeline.recording;
  workload.is_as_timed = is_one_each && (recording && recording->decodes_per_prompt
                                             ? steps.list[0].batch->kind == "decode"
                                             : steps.list.size() == passes.size());
}

}  // namespace

Workload::Workload(const Timeline& recorded, const ServingOptions& serving)
    : timeline(recorded),
      device(busiest_device(recorded)),
      traits_by_name(traits_of_names(recorded)),
      model(serving.model) {
  in_parallel([&] { ops = find_op_calls(recorded, traits_by_name); },
              [&] {
                launched = in_launch_order(recorded, device);
                steps = find_steps(recorded, launched);
                served = find_served_steps(recorded, traits_by_name, launched);
              },
              [&] { collectives = find_collectives(recorded, traits_by_name, device); },
              [&] { launches_block = do_launches_block(recorded); });
  choose_steps(*this, serving.kind);
  borrow_shapes(*this);
  if (model) has_model_shapes = derive_shapes(*this, *model);
}

const CollectiveCall* Workload::collective_of(uint32_t gpu_index) const {
  const auto found =
      std::partition_point(collectives.begin(), collectives.end(),
                           [&](const CollectiveCall& call) { return call.gpu_event < gpu_index; });
  return found != collectives.end() && found->gpu_event == gpu_index ? &*found : nullptr;
}

bool is_data_loader(const Timeline& timeline, const HostEvent& event) {
  return event.kind == HostKind::kAnnotation &&
         timeline.names[event.name].starts_with("enumerate(DataLoader)");
}

}  // namespace ridgeline
