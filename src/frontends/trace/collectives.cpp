#include "frontends/trace/collectives.h"

#include <fmt/core.h>

#include <unordered_map>

#include "base/numbers.h"
#include "base/text.h"
#include "decode/timeline/inputs.h"
#include "frontends/trace/steps.h"

namespace ridgeline {
namespace {

/// `collective_in`, worked out once for each name.
class CollectiveNames {
 public:
  explicit CollectiveNames(const StringTable& names) : names_(names) {}

  std::optional<Collective> operator[](StringId name) {
    const auto [entry, is_new] = known_.try_emplace(name);
    if (is_new) entry->second = collective_in(names_[name]);
    return entry->second;
  }

 private:
  const StringTable& names_;
  std::unordered_map<StringId, std::optional<Collective>> known_;
};

/// PyTorch wraps each collective in an annotation, such as "nccl:all_reduce", with its input's
/// shape.
void read_annotation(const Timeline& timeline, const HostEvent& annotation, CollectiveNames& ops,
                     CollectiveCall& call) {
  Exchange& exchange = call.exchange;
  exchange.op = ops[annotation.name].value_or(exchange.op);
  if (call.bytes > 0 || annotation.inputs == 0) return;
  for (const Argument& argument : unpack_inputs(timeline.inputs[annotation.inputs])) {
    for (const Tensor& tensor : argument.tensors) {
      call.bytes += tensor.bytes() * (exchange.op == Collective::kAllGather ? exchange.ranks : 1);
      exchange.dtype = tensor.dtype;
    }
  }
}

/// The op around a gather or a scatter takes both the whole and one rank's part. 0 if there is
/// none.
uint32_t group_size_around(const Timeline& timeline, uint32_t host_event) {
  for (uint32_t at = host_event; at != kNone; at = timeline.host[at].parent) {
    if (!is_one_of(timeline.name_of(at), {"c10d::_allgather_base_", "c10d::_reduce_scatter_base_"}))
      continue;
    const std::vector<Argument> arguments =
        unpack_inputs(timeline.inputs[timeline.host[at].inputs]);
    if (arguments.size() < 2 || arguments[0].tensors.empty() || arguments[1].tensors.empty()) break;
    const auto [part, whole] =
        std::minmax({arguments[0].tensors[0].elements(), arguments[1].tensors[0].elements()});
    return static_cast<uint32_t>(std::min(share(whole, part), 1e6));
  }
  return 0;
}

void read_note(const Timeline& timeline, const ExchangeNote& note, CollectiveCall& call) {
  call.exchange = note.exchange;
  if (note.exchange.op != Collective::kSendRecv || !note.peer || !timeline.rank) return;
  const auto [low, high] = std::minmax(*note.peer, *timeline.rank);
  call.exchange.group = group_number(fmt::format("{}-{}", low, high), note.exchange.group);
  call.exchange.ranks = 2;
}

std::vector<CollectiveCall> on_the_host(const Timeline& timeline, CollectiveNames& ops) {
  std::vector<CollectiveCall> calls;
  for (const HostEvent& event : timeline.host) {
    if (event.kind == HostKind::kCall || !timeline.names[event.name].starts_with("gloo:")) continue;
    calls.push_back({event, {.ranks = timeline.world_size}, 0, event.start_ns});
    read_annotation(timeline, event, ops, calls.back());
  }
  std::stable_sort(calls.begin(), calls.end(),
                   [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
  return calls;
}

}  // namespace

std::vector<CollectiveCall> find_collectives(const Timeline& timeline,
                                             std::span<const KernelTraits> traits_by_name,
                                             int64_t device) {
  std::unordered_map<uint32_t, const ExchangeNote*> notes;
  for (const ExchangeNote& note : timeline.exchanges) notes[note.correlation] = &note;
  CollectiveNames ops(timeline.names);
  std::vector<CollectiveCall> calls;
  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    const GpuEvent& event = timeline.gpu[i];
    const KernelTraits& traits = traits_by_name[event.name];
    if (traits.op_class != OpClass::kCommunication ||
        timeline.streams[event.stream].device != device)
      continue;
    const Collective op = ops[event.name].value_or(Collective::kAllReduce);
    CollectiveCall& call =
        calls.emplace_back(CollectiveCall{event,
                                          {op, traits.dtype, 0, timeline.world_size},
                                          static_cast<double>(event.bytes),
                                          launch_time_ns(timeline, event),
                                          i});
    if (const auto note = notes.find(event.correlation); note != notes.end()) {
      read_note(timeline, *note->second, call);
      continue;
    }
    for (uint32_t at = event.launch; at != kNone; at = timeline.host[at].parent) {
      if (!timeline.name_of(at).starts_with("nccl:")) continue;
      if (const uint32_t ranks = group_size_around(timeline, at)) call.exchange.ranks = ranks;
      read_annotation(timeline, timeline.host[at], ops, call);
      break;
    }
  }
  return calls.empty() && timeline.world_size > 1 ? on_the_host(timeline, ops) : calls;
}

}  // namespace ridgeline
