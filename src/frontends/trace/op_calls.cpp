#include "frontends/trace/op_calls.h"

#include <array>
#include <unordered_map>

#include "base/text.h"
#include "decode/timeline/inputs.h"
#include "frontends/trace/captured.h"
#include "frontends/trace/parameters.h"
#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

constexpr double kWinogradSaving = 2.25;  // 16 multiplications for 36, on a 3 x 3 filter

/// What a call's GPU events add to its arguments.
struct Evidence {
  const GpuEvent* longest = nullptr;
  uint32_t blocks = 0;
  bool is_winograd = false;
  std::optional<bool> uses_tensor_cores;

  void add(const GpuEvent& event, const KernelTraits& traits) {
    if (longest == nullptr || event.duration_ns() > longest->duration_ns()) longest = &event;
    if (traits.op_class == OpClass::kOptimizer) blocks += event.blocks;
    is_winograd |= traits.is_winograd;
    uses_tensor_cores = std::max(uses_tensor_cores, traits.uses_tensor_cores);
  }
};

using VariantKey = std::array<uint32_t, 5>;
struct VariantHash {
  size_t operator()(const VariantKey& key) const {
    size_t hash = 0;
    for (const uint32_t part : key) hash = (hash ^ part) * 0x9E3779B97F4A7C15U;
    return hash >> 20;
  }
};

class VariantFinder {
 public:
  VariantFinder(const Timeline& timeline, std::span<const KernelTraits> traits,
                std::vector<OpVariant>& variants)
      : timeline_(timeline), traits_(traits), variants_(variants) {}

  uint32_t find(uint32_t op, const Evidence& evidence) {
    const HostEvent& event = timeline_.host[op];
    const std::string_view name = timeline_.names[event.name];
    StringId inputs = event.inputs;
    if (name.starts_with("aten::cudnn_convolution_backward_") && event.parent != kNone) {
      inputs = timeline_.host[event.parent].inputs;
    }
    const StringId result = name == "aten::cudnn_convolution" ? result_of_convolution(op) : 0;
    return find(event.name, inputs, result, evidence);
  }

  uint32_t find(StringId name, StringId inputs, StringId result, const Evidence& evidence) {
    const VariantKey key{name, inputs, result, evidence.longest->name, evidence.blocks};
    const auto [entry, is_new] = known_.try_emplace(key, variants_.size());
    if (is_new) {
      variants_.push_back({name, inputs, model(timeline_.names[name], inputs, result, evidence),
                           evidence.uses_tensor_cores});
    }
    return entry->second;
  }

 private:
  /// Old traces lack strides and padding, but the next op to be called takes the result.
  StringId result_of_convolution(uint32_t op) const {
    const Column<HostEvent>& host = timeline_.host;
    if (records_values(timeline_.inputs[host[op].inputs])) return 0;
    constexpr uint32_t kReach = 64;
    uint32_t next = kNone;
    for (uint32_t i = op + 1; i < std::min(op + kReach, host.size()); ++i) {
      if (host[i].inputs != 0 && host[i].start_ns >= host[op].end_ns &&
          host[i].thread == host[op].thread &&
          contains_any(timeline_.name_of(i), {"norm", "relu", "pool"})) {
        if (next == kNone || host[i].start_ns < host[next].start_ns) next = i;
      }
    }
    return next == kNone ? 0 : host[next].inputs;
  }

  Work model(std::string_view name, StringId inputs, StringId result, const Evidence& evidence) {
    const KernelTraits& kernel = traits_[evidence.longest->name];
    // The roofs do not hold for what crosses a link.
    if (kernel.op_class == OpClass::kTransfer || kernel.op_class == OpClass::kCommunication) {
      return {kernel.op_class};
    }
    OpFacts facts{without_prefix(name, "aten::"), unpack_inputs(timeline_.inputs[inputs]),
                  kernel.dtype};
    if (kernel.op_class == OpClass::kOptimizer) {
      if (!parameters_) parameters_.emplace(timeline_);
      facts.list_elements = parameters_->elements_in_blocks(evidence.blocks);
    }
    const OpFacts next{"", unpack_inputs(timeline_.inputs[result])};
    if (next.tensor(0) != nullptr && facts.tensor(1) != nullptr &&
        next.tensor(0)->dim(1) == facts.tensor(1)->dim(0)) {
      facts.result = *next.tensor(0);
    }
    Work work = model_op(facts);
    if (!work.is_modelled()) return {kernel.op_class, kernel.dtype};
    if (work.dtype == Dtype::kUnknown) work.dtype = Dtype::kFp32;
    if (work.dtype == Dtype::kFp32 && evidence.uses_tensor_cores == true) work.dtype = Dtype::kTf32;
    work.is_strided =
        kernel.is_strided || (work.op_class == OpClass::kCopy && work.reads.size() > 1);
    if (evidence.is_winograd) work.flop /= kWinogradSaving;
    return work;
  }

  const Timeline& timeline_;
  std::span<const KernelTraits> traits_;
  std::vector<OpVariant>& variants_;
  std::unordered_map<VariantKey, uint32_t, VariantHash> known_;
  std::optional<Parameters> parameters_;
};

}  // namespace

OpCalls find_op_calls(const Timeline& timeline, std::span<const KernelTraits> traits_by_name) {
  OpCalls ops;
  ops.call_of_event.assign(timeline.gpu.size(), kNone);
  std::vector<Evidence> evidence;
  ops.calls.reserve(timeline.gpu.size());
  evidence.reserve(timeline.gpu.size());
  const auto add_call = [&](uint32_t op) {
    ops.calls.push_back({op});
    evidence.emplace_back();
    return static_cast<uint32_t>(ops.calls.size() - 1);
  };
  const auto add_event = [&](uint32_t call, uint32_t index) {
    const GpuEvent& event = timeline.gpu[index];
    ops.call_of_event[index] = call;
    ops.calls[call].gpu_ns += static_cast<float>(event.duration_ns());
    ++ops.calls[call].gpu_events;
    evidence[call].add(event, traits_by_name[event.name]);
  };

  std::vector<uint32_t> call_of_op(timeline.host.size(), kNone);
  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    const GpuEvent& event = timeline.gpu[i];
    if (event.op == kNone || timeline.host[event.launch].call == CallKind::kGraphLaunch) continue;
    if (call_of_op[event.op] == kNone) call_of_op[event.op] = add_call(event.op);
    add_event(call_of_op[event.op], i);
  }
  VariantFinder finder(timeline, traits_by_name, ops.variants);
  for (size_t i = 0; i < ops.calls.size(); ++i) {
    ops.calls[i].variant = finder.find(ops.calls[i].op, evidence[i]);
  }
  for (const CapturedCall& captured : find_captured_calls(timeline, traits_by_name)) {
    const uint32_t call = add_call(kNone);
    ops.shape_sources[call] = {captured.op, captured.capture->data()};
    for (const uint32_t index : captured.gpu_events) add_event(call, index);
    ops.calls[call].variant =
        finder.find(captured.op->name, captured.op->inputs, 0, evidence[call]);
  }
  return ops;
}

}  // namespace ridgeline
