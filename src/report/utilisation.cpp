#include "report/utilisation.h"

#include "base/numbers.h"
#include "machine/cost/roofline.h"

namespace ridgeline {

Utilisation measure_utilisation(const Workload& workload, const std::optional<Gpu>& gpu,
                                double step_ms) {
  double kernel_ns = 0;
  double unmodelled_ns = 0;
  double graph_ns = 0;
  double compiled_ns = 0;
  Roof at_peak;
  for (const Step& step : workload.steps.list) {
    for (const uint32_t index : step.gpu_events) {
      const GpuEvent& event = workload.timeline.gpu[index];
      const OpClass op_class = workload.traits(event).op_class;
      if (op_class == OpClass::kTransfer || op_class == OpClass::kCommunication) continue;
      const double time_ns = event.duration_ns();
      kernel_ns += time_ns;
      if (workload.is_in_graph(event)) graph_ns += time_ns;
      if (op_class == OpClass::kCompiled) compiled_ns += time_ns;
      const OpCall* call = workload.call_of(index);
      if (call == nullptr || !workload.ops.variants[call->variant].work.is_modelled()) {
        unmodelled_ns += time_ns;
      } else if (gpu) {
        const Roof roof = roof_of(workload.ops.variants[call->variant].work, *gpu);
        const double part = share(time_ns, call->gpu_ns);
        at_peak.compute_ns += part * roof.compute_ns;
        at_peak.memory_ns += std::min(part * roof.memory_ns, time_ns);  // the rest hit the cache
      }
    }
  }
  Utilisation utilisation{.unmodelled_fraction = share(unmodelled_ns, kernel_ns),
                          .graph_fraction = share(graph_ns, kernel_ns),
                          .compiled_fraction = share(compiled_ns, kernel_ns)};
  // With most of the work unknown, a figure would mislead.
  if (gpu && unmodelled_ns < kernel_ns / 2) {
    const double steps_ns = step_ms * kNsPerMs * static_cast<double>(workload.steps.list.size());
    utilisation.flop_fraction = share(at_peak.compute_ns, steps_ns);
    utilisation.bandwidth_fraction = share(at_peak.memory_ns, steps_ns);
  }
  return utilisation;
}

}  // namespace ridgeline
