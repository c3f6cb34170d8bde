#include "report/kernels.h"

#include <map>

#include "base/lists.h"
#include "base/numbers.h"
#include "machine/cost/occupancy.h"
#include "machine/cost/roofline.h"
#include "report/kernel_rules/findings.h"
#include "report/kernel_rules/utilisation.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxKernelsJudged = 100;
constexpr size_t kMaxShapes = 64;
constexpr double kMinSaving = 0.05;

double time_in_all(const Counters& launch) {
  return launch.calls * std::max(known_or(launch.time_ns, 1), 1.0);
}

Counters counters_of(const Workload& workload, uint32_t index, const Residency& residency,
                     const Gpu& gpu) {
  const GpuEvent& event = workload.timeline.gpu[index];
  Counters launch{.calls = 0, .time_ns = 0};
  launch.blocks = event.blocks;
  launch.block_threads = event.block_threads;
  launch.sms = gpu.sms;
  launch.blocks_by_slots = residency.by_slots;
  launch.blocks_by_warps = residency.by_warps;
  launch.blocks_by_registers = residency.by_registers;
  launch.blocks_by_shared = residency.by_shared;
  launch.occupancy_ceiling =
      residency.blocks() * std::ceil(event.block_threads / 32.0) / residency.max_warps;
  // A library's matmuls are tuned for few, large warps, whichever unit they use.
  if (is_matrix_class(workload.traits(event).op_class)) launch.tensor_use = 0.05;
  if (const OpCall* call = workload.call_of(index); call != nullptr && call->gpu_ns > 0)
    launch.hbm_use = std::min(
        1.0, roof_of(workload.ops.variants[call->variant].work, gpu).time_ns() / call->gpu_ns);
  return launch;
}

}  // namespace

void judge_kernel(std::span<const Counters> launches, KernelRow& row) {
  std::vector<const Counters*> longest_first;
  for (const Counters& launch : launches) longest_first.push_back(&launch);
  std::stable_sort(longest_first.begin(), longest_first.end(),
                   [](auto* a, auto* b) { return time_in_all(*a) > time_in_all(*b); });
  const double total = sum_over(launches, time_in_all);
  row.findings.clear();
  for (const Counters* launch : longest_first) {
    const std::vector<Finding> faults = find_faults(*launch);
    if (launch == longest_first.front()) row.inside = look_inside(*launch, !faults.empty());
    for (const Finding& fault : faults) {
      auto sum = std::find_if(row.findings.begin(), row.findings.end(),
                              [&](const Finding& known) { return known.id == fault.id; });
      if (sum == row.findings.end())
        sum = row.findings.insert(sum,
                                  {fault.id, 0, {}, {}, fault.evidence, fault.how, fault.recipe});
      const double part = time_in_all(*launch) / total;
      sum->saving_fraction += part * fault.saving_fraction;
      sum->saving_fraction_range.low += part * fault.saving_fraction_range.low;
      sum->saving_fraction_range.high += part * fault.saving_fraction_range.high;
    }
  }
  std::erase_if(row.findings,
                [](const Finding& finding) { return finding.saving_fraction < kMinSaving; });
  std::stable_sort(row.findings.begin(), row.findings.end(),
                   [](auto& a, auto& b) { return a.saving_fraction > b.saving_fraction; });
}

void price_findings(const Report& report, KernelRow& row) {
  const double total_us = sum_over(report.classes, [](const Row& kind) { return kind.time_us; });
  for (Finding& finding : row.findings)
    finding.saving_ms =
        finding.saving_fraction * share(row.time_us, total_us) * report.real_time.busy_ms();
}

void judge_launches(const Workload& workload, const std::optional<Gpu>& gpu, Report& report) {
  const Timeline& timeline = workload.timeline;
  if (!gpu) return;
  struct Kernel {
    KernelRow* row = nullptr;
    std::map<std::tuple<uint32_t, uint16_t, uint16_t>, Counters> by_shape;
  };
  std::map<std::string_view, Kernel> by_name;
  for (size_t i = 0; i < std::min(report.kernels.size(), kMaxKernelsJudged); ++i)
    by_name[report.kernels[i].name].row = &report.kernels[i];
  std::vector<Kernel*> by_id(timeline.names.size());
  for (StringId id = 0; id < by_id.size(); ++id) {
    if (const auto found = by_name.find(timeline.names[id]); found != by_name.end())
      by_id[id] = &found->second;
  }

  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    const GpuEvent& event = timeline.gpu[i];
    Kernel* kernel = by_id[event.name];
    // A collective takes few SMs on purpose, and its time is the network's.
    if (kernel == nullptr || event.block_threads == 0 ||
        workload.traits(event).op_class == OpClass::kCommunication)
      continue;
    const std::tuple shape{event.blocks, event.block_threads, event.shared_16_bytes};
    auto launch = kernel->by_shape.find(shape);
    if (launch == kernel->by_shape.end()) {
      const std::optional<Residency> residency = residency_of(event.shape(), *gpu);
      if (!residency || kernel->by_shape.size() == kMaxShapes) continue;
      launch = kernel->by_shape.emplace(shape, counters_of(workload, i, *residency, *gpu)).first;
    }
    Counters& sum = launch->second;
    sum.time_ns += (event.duration_ns() - sum.time_ns) / ++sum.calls;
  }
  for (auto& [name, kernel] : by_name) {
    std::vector<Counters> launches;
    for (auto& [shape, launch] : kernel.by_shape) launches.push_back(std::move(launch));
    judge_kernel(launches, *kernel.row);
    price_findings(report, *kernel.row);
  }
}

}  // namespace ridgeline
