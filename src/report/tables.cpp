#include "report/tables.h"

#include <fmt/core.h>

#include <map>

#include "base/numbers.h"
#include "base/text.h"
#include "decode/timeline/inputs.h"
#include "machine/cost/roofline.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxTensorsShown = 6;
// A kernel this short, and this far under its roofs, spends its time starting and stopping.
constexpr double kShortKernelNs = 10'000;
constexpr double kFarUnderRoof = 0.3;

template <typename AnyRow>
std::vector<AnyRow> largest_first(std::vector<AnyRow> rows) {
  std::erase_if(rows, [](const Row& row) { return row.calls == 0; });
  std::sort(rows.begin(), rows.end(), [](const AnyRow& a, const AnyRow& b) {
    return std::tie(b.time_us, a.name) < std::tie(a.time_us, b.name);
  });
  return rows;
}

void count(Row& row, double time_ns) {
  ++row.calls;
  row.time_us += time_ns / kNsPerUs;
}

/// "bf16 4096x768, 768x2304"
std::string describe_shapes(std::string_view inputs) {
  std::vector<std::string> parts;
  Dtype dtype = Dtype::kUnknown;
  for (const Argument& argument : unpack_inputs(inputs)) {
    for (const Tensor& tensor : argument.tensors) {
      if (tensor.rank() == 0) continue;
      const bool is_new_type = tensor.dtype != dtype && tensor.dtype != Dtype::kUnknown;
      dtype = tensor.dtype;
      std::vector<std::string> sizes;
      for (const int64_t size : tensor.dims) sizes.push_back(std::to_string(size));
      parts.push_back((is_new_type ? std::string(dtype_name(dtype)) + " " : "") + join(sizes, "x"));
    }
  }
  if (parts.size() > kMaxTensorsShown) {
    parts.resize(kMaxTensorsShown);
    parts.emplace_back("...");
  }
  return join(parts, ", ");
}

std::string describe_matmul(const Work& work) {
  const Matmul& p = work.matmul;
  return fmt::format("{} {}{:.0f}x{:.0f}x{:.0f}", dtype_name(work.reads[1].dtype),
                     p.batch > 1 ? fmt::format("{:.0f} of ", p.batch) : "", p.m, p.n, p.k);
}

/// PyTorch launches every collective from an op of one name, so each is named for what it does.
std::vector<std::string_view> names_of_variants(const Workload& workload) {
  std::vector<std::string_view> names;
  names.reserve(workload.ops.variants.size());
  for (const OpVariant& variant : workload.ops.variants)
    names.push_back(variant.role.empty() ? workload.timeline.names[variant.name] : variant.role);
  for (const CollectiveCall& collective : workload.collectives) {
    const OpCall* call =
        collective.gpu_event == kNone ? nullptr : workload.call_of(collective.gpu_event);
    if (call != nullptr && names[call->variant] == "record_param_comms")
      names[call->variant] = collective_name(collective.exchange.op);
  }
  return names;
}

/// The calls that share a row, added up.
struct OpSum {
  Row row;
  const OpVariant* variant = nullptr;
  double gpu_events = 0;
};

void place_on_roofline(OpRow& row, const OpSum& sum, const std::optional<Gpu>& gpu) {
  const Work& work = sum.variant->work;
  const double call_ns = row.time_us * kNsPerUs / static_cast<double>(row.calls);
  if (!work.is_modelled() || call_ns <= 0) return;
  row.flop = work.flop;
  row.bytes = work.bytes();
  row.tflop_s = work.flop / call_ns / 1e3;
  row.gb_s = work.bytes() / call_ns;
  if (!gpu) return;
  Roof roof = roof_of(work, *gpu);
  // Beating the memory bus proves that the cache served a part.
  const bool from_cache = roof.memory_ns > call_ns;
  if (from_cache) roof = cached_roof_of(work, *gpu);
  row.roof_fraction = roof.time_ns() / call_ns;
  row.limit = roof.compute_ns > roof.memory_ns ? "compute" : from_cache ? "cache" : "memory";
  const double kernel_ns = row.time_us * kNsPerUs / sum.gpu_events;
  if (*row.roof_fraction < kFarUnderRoof && kernel_ns < kShortKernelNs) row.limit = "latency";
}

/// GPU events that no op launched, by where they come from and their class.
void add_rows_without_op(const Workload& workload, const std::vector<bool>& is_counted,
                         std::vector<OpRow>& rows) {
  std::vector<OpRow> loose(2 * kOpClassCount);
  for (uint32_t i = 0; i < workload.timeline.gpu.size(); ++i) {
    if (workload.call_of(i) != nullptr || !is_counted[i]) continue;
    const GpuEvent& event = workload.timeline.gpu[i];
    const OpClass op_class = workload.traits(event).op_class;
    const bool in_graph = workload.is_in_graph(event);
    OpRow& row = loose[static_cast<size_t>(op_class) * 2 + (in_graph ? 1 : 0)];
    if (row.calls == 0) {
      row.name = in_graph ? "(in a graph)" : "(unattributed)";
      row.op_class = class_name(op_class);
    }
    count(row, event.duration_ns());
  }
  rows.insert(rows.end(), loose.begin(), loose.end());
}

}  // namespace

std::vector<OpRow> time_by_op(const Workload& workload, const std::optional<Gpu>& gpu,
                              bool is_of_steps) {
  std::map<std::tuple<std::string_view, std::string, double, double, Dtype>, OpSum> sums;
  std::vector<OpSum*> sum_of_variant;
  const std::vector<std::string_view> names = names_of_variants(workload);
  for (const OpVariant& variant : workload.ops.variants) {
    OpSum& sum =
        sums[{names[sum_of_variant.size()],
              variant.role.empty() ? describe_shapes(workload.timeline.inputs[variant.inputs])
                                   : describe_matmul(variant.work),
              variant.work.flop, variant.work.bytes(), variant.work.dtype}];
    if (sum.variant == nullptr) sum.variant = &variant;
    sum_of_variant.push_back(&sum);
  }
  std::vector<bool> is_counted(workload.timeline.gpu.size(), !is_of_steps);
  for (const Step& step : is_of_steps ? std::span(workload.steps.list) : std::span<const Step>()) {
    for (const uint32_t index : step.gpu_events) is_counted[index] = true;
  }
  std::vector<bool> is_seen(workload.ops.calls.size());
  for (uint32_t i = 0; i < is_counted.size(); ++i) {
    const uint32_t number = workload.ops.call_of_event[i];
    if (!is_counted[i] || number == kNone || is_seen[number]) continue;
    is_seen[number] = true;
    const OpCall& call = workload.ops.calls[number];
    count(sum_of_variant[call.variant]->row, call.gpu_ns);
    sum_of_variant[call.variant]->gpu_events += call.gpu_events;
  }
  std::vector<OpRow> rows;
  for (const auto& [key, sum] : sums) {
    OpRow row{sum.row, std::get<1>(key), std::string(class_name(sum.variant->work.op_class))};
    row.name = std::get<0>(key);
    row.tensor_cores = sum.variant->uses_tensor_cores;
    place_on_roofline(row, sum, gpu);
    rows.push_back(std::move(row));
  }
  add_rows_without_op(workload, is_counted, rows);
  return largest_first(std::move(rows));
}

std::vector<KernelRow> time_by_kernel(const Workload& workload) {
  const Timeline& timeline = workload.timeline;
  std::vector<KernelRow> rows;
  std::vector<uint32_t> row_of_name(timeline.names.size(), kNone);
  for (const GpuEvent& event : timeline.gpu) {
    if (event.kind != GpuKind::kKernel) continue;
    uint32_t& index = row_of_name[event.name];
    if (index == kNone) {
      index = static_cast<uint32_t>(rows.size());
      const std::string name(timeline.names[event.name]);
      rows.push_back({{name},
                      short_kernel_name(name),
                      std::string(class_name(workload.traits(event).op_class))});
    }
    count(rows[index], event.duration_ns());
    if (workload.is_in_graph(event)) ++rows[index].graph_calls;
  }
  return largest_first(std::move(rows));
}

std::vector<Row> time_by_class(const Workload& workload) {
  std::vector<Row> rows(kOpClassCount);
  for (size_t i = 0; i < rows.size(); ++i) rows[i].name = class_name(static_cast<OpClass>(i));
  for (uint32_t i = 0; i < workload.timeline.gpu.size(); ++i) {
    const GpuEvent& event = workload.timeline.gpu[i];
    OpClass op_class = workload.traits(event).op_class;
    const OpCall* call = workload.call_of(i);
    if (call != nullptr && workload.ops.variants[call->variant].work.is_modelled() &&
        !workload.traits(event).changes_layout) {
      op_class = workload.ops.variants[call->variant].work.op_class;
    }
    count(rows[static_cast<size_t>(op_class)], event.duration_ns());
  }
  return largest_first(std::move(rows));
}

std::vector<Row> time_by_annotation(const Workload& workload) {
  const Timeline& timeline = workload.timeline;
  std::vector<double> total_before_ns{0};
  total_before_ns.reserve(workload.launched.size() + 1);
  for (const uint32_t index : workload.launched)
    total_before_ns.push_back(total_before_ns.back() + timeline.gpu[index].duration_ns());
  const auto launched_before_ns = [&](int64_t time_ns) {
    const auto at = std::ranges::lower_bound(workload.launched, time_ns, {}, [&](uint32_t index) {
      return launch_time_ns(timeline, timeline.gpu[index]);
    });
    return total_before_ns[static_cast<size_t>(at - workload.launched.begin())];
  };
  std::map<std::string_view, Row> by_name;
  for (const HostEvent& event : timeline.host) {
    if (event.kind != HostKind::kAnnotation) continue;
    const std::string_view name = timeline.names[event.name];
    const bool in_itself = event.parent != kNone && timeline.host[event.parent].name == event.name;
    if (name.starts_with("ProfilerStep") || in_itself) continue;
    count(by_name[name], launched_before_ns(event.end_ns) - launched_before_ns(event.start_ns));
  }
  std::vector<Row> rows;
  rows.reserve(by_name.size());
  for (const auto& [name, row] : by_name)
    rows.push_back({std::string(name), row.calls, row.time_us});
  return largest_first(std::move(rows));
}

}  // namespace ridgeline
