#include "workload/workload.h"

#include <algorithm>
#include <map>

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

}  // namespace

Workload::Workload(const Timeline& recorded)
    : timeline(recorded),
      device(busiest_device(recorded)),
      traits_by_name(traits_of_names(recorded)),
      launched(in_launch_order(recorded, device)),
      steps(find_steps(recorded, launched)),
      ops(find_op_calls(recorded, traits_by_name)),
      collectives(find_collectives(recorded, traits_by_name, device)) {}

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
