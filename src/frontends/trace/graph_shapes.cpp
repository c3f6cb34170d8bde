#include "frontends/trace/graph_shapes.h"

#include <array>
#include <cmath>
#include <map>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {
namespace {

enum Part : size_t { kDense, kExperts, kAttention, kParts };

void add_call(Workload& workload, uint32_t index, uint32_t variant) {
  const GpuEvent& event = workload.timeline.gpu[index];
  if (const uint32_t old = workload.ops.call_of_event[index]; old != kNone) {
    workload.ops.calls[old].gpu_ns -= static_cast<float>(event.duration_ns());
    --workload.ops.calls[old].gpu_events;
  }
  workload.ops.call_of_event[index] = static_cast<uint32_t>(workload.ops.calls.size());
  workload.ops.calls.push_back({kNone, variant, static_cast<float>(event.duration_ns()), 1});
}

/// The share of a matmul's columns, or of attention's heads, that one of its kernels is credited
/// with.
Work part_of(Work work, double fraction) {
  work.flop *= fraction;
  const bool is_matmul = work.op_class == OpClass::kGemm;
  (is_matmul ? work.matmul.n : work.matmul.batch) *= fraction;
  for (size_t i = is_matmul ? 1 : 0; i < work.reads.size(); ++i) work.reads[i].elements *= fraction;
  work.writes[0].elements *= fraction;
  return work;
}

/// One work for each layer, as wide as all of the layer's together.
std::vector<NamedWork> by_layer(const std::vector<NamedWork>& works, size_t layers) {
  std::vector<NamedWork> merged;
  const std::span layer(works.data(), works.size() / layers);
  const double flop = sum_over(layer, [](const NamedWork& one) { return one.work.flop; });
  merged.assign(layers,
                {"layer's matmuls", part_of(layer[0].work, share(flop, layer[0].work.flop))});
  return merged;
}

class ShapeInference {
 public:
  ShapeInference(Workload& workload, const Transformer& model)
      : workload_(workload), model_(model) {}

  bool derive(const Step& step) {
    std::array<std::vector<NamedWork>, kParts> works;
    for (NamedWork& one : work_of(model_, step_for(*step.batch, tensor_ways_of(workload_)))) {
      if (is_matrix_class(one.work.op_class))
        works[one.work.op_class == OpClass::kAttention ? kAttention
              : one.work.experts > 1                   ? kExperts
                                                       : kDense]
            .push_back(std::move(one));
    }
    std::array<std::vector<uint32_t>, kParts> kernels;
    for (const uint32_t index : step.gpu_events) {
      const KernelTraits& traits = workload_.traits(workload_.timeline.gpu[index]);
      if (traits.op_class == OpClass::kAttention) kernels[kAttention].push_back(index);
      if (traits.op_class == OpClass::kGemm)
        kernels[traits.runs_experts ? kExperts : kDense].push_back(index);
    }
    if (kernels[kDense].size() % static_cast<size_t>(model_.layers) !=
            1 % static_cast<size_t>(model_.layers) ||
        kernels[kDense].empty())
      return false;
    credit(works[kDense].back(), {&kernels[kDense].back(), 1});  // the head
    works[kDense].pop_back();
    kernels[kDense].pop_back();
    if (step.batch->cached_tokens > 0 || step.batch->decoding == 0)
      match(works[kAttention], kernels[kAttention]);
    match(works[kExperts], kernels[kExperts]);
    return match(works[kDense], kernels[kDense]);
  }

 private:
  bool match(const std::vector<NamedWork>& works, std::span<const uint32_t> kernels) {
    const auto layers = static_cast<size_t>(model_.layers);
    if (works.empty() || kernels.empty() || 2 * kernels.size() % layers != 0) return false;
    if (kernels.size() % works.size() != 0 && works.size() > layers)
      return match(by_layer(works, layers), kernels);
    if (kernels.size() < works.size()) return false;
    // Where every other layer has a kernel more, the longer run goes to the layer that sees every
    // key.
    for (size_t i = 0; i < works.size(); ++i) {
      const size_t first = i * kernels.size() / works.size();
      credit(works[i], kernels.subspan(first, (i + 1) * kernels.size() / works.size() - first));
    }
    return true;
  }

  void credit(const NamedWork& named, std::span<const uint32_t> kernels) {
    const auto time_ns = [&](uint32_t index) {
      return workload_.timeline.gpu[index].duration_ns() + 1;
    };
    const double total_ns = sum_over(kernels, time_ns);
    for (const uint32_t index : kernels) {
      const OpCall* known = workload_.call_of(index);
      if (known != nullptr && workload_.ops.variants[known->variant].work.is_modelled()) continue;
      // Rounded, so that the layers share rows in the table of ops.
      const double fraction = std::max(1.0, std::round(16 * time_ns(index) / total_ns)) / 16;
      const Work work = part_of(named.work, fraction);
      std::vector<OpVariant>& variants = workload_.ops.variants;
      const auto [entry, is_new] =
          variants_.try_emplace({named.name, work.flop, work.bytes()}, variants.size());
      if (is_new) variants.push_back({.work = work, .role = named.name});
      add_call(workload_, index, entry->second);
    }
  }

  Workload& workload_;
  const Transformer& model_;
  std::map<std::tuple<std::string_view, double, double>, uint32_t> variants_;
};

}  // namespace

void borrow_shapes(Workload& workload) {
  const Timeline& timeline = workload.timeline;
  // A server runs the same kernels on batches of every size.
  if (timeline.inputs.size() == 1 || !workload.served.engine.empty() ||
      !any_in(timeline.gpu, [&](const GpuEvent& event) { return workload.is_in_graph(event); }))
    return;
  const auto key_of = [&](size_t place) {
    const GpuEvent& event = timeline.gpu[workload.launched[place]];
    return std::array{event.name, event.blocks,
                      place == 0 ? 0 : timeline.gpu[workload.launched[place - 1]].name};
  };
  std::map<std::array<uint32_t, 3>, OpCall> lenders;  // with no variant where several share a key
  for (size_t place = 0; place < workload.launched.size(); ++place) {
    const OpCall* call = workload.call_of(workload.launched[place]);
    if (call == nullptr || call->op == kNone || key_of(place)[1] == 0) continue;
    OpCall& known = lenders.try_emplace(key_of(place), *call).first->second;
    if (known.variant != call->variant || call->gpu_events > 1) known.variant = kNone;
  }
  for (size_t place = 0; place < workload.launched.size(); ++place) {
    const uint32_t event = workload.launched[place];
    if (!workload.is_in_graph(timeline.gpu[event]) || workload.call_of(event) != nullptr) continue;
    const auto found = lenders.find(key_of(place));
    if (found == lenders.end() || found->second.variant == kNone) continue;
    add_call(workload, event, found->second.variant);
    workload.ops.shape_sources[workload.ops.call_of_event[event]] = {
        &timeline.host[found->second.op], timeline.host.begin()};
  }
}

double tensor_ways_of(const Workload& workload) {
  return workload.collectives.empty() ? 1.0 : std::max(1U, workload.timeline.world_size);
}

bool derive_shapes(Workload& workload, const Transformer& model) {
  ShapeInference deriver(workload, model);
  bool matches = false;
  for (const Step& step : workload.steps.list)
    matches |= step.batch && step.batch->tokens > 0 && deriver.derive(step);
  return matches;
}

}  // namespace ridgeline
