#include "frontends/trace/origins.h"

#include "base/lists.h"
#include "base/text.h"
#include "decode/timeline/lookup.h"

namespace ridgeline {
namespace {

constexpr std::string_view kModuleFrame = "nn.Module: ";
constexpr double kMuchOfIt = 0.35;

bool is_number(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, is_digit);
}

/// `run` writes "Linear at Net.layers.3.fc". The profiler writes "Linear_17", and gives no path.
Module module_named(std::string_view name, const Module* parent) {
  if (const size_t at = name.find(" at "); at != std::string_view::npos) {
    std::vector<std::string> parts;
    for (const std::string_view part : split(name.substr(at + 4), '.'))
      parts.emplace_back(is_number(part) ? "*" : part);
    return {join(parts, "."), std::string(name.substr(0, at)), parent};
  }
  const size_t bar = name.rfind('_');
  const std::string type(bar != std::string_view::npos && is_number(name.substr(bar + 1))
                             ? name.substr(0, bar)
                             : name);
  return {parent == nullptr ? type : parent->path + "." + type, type, parent};
}

/// The outermost node of autograd's around an event, or kNone.
uint32_t backward_node_of(const Timeline& timeline, uint32_t event) {
  uint32_t node = kNone;
  for (; event != kNone; event = timeline.host[event].parent) {
    if (is_backward_node(timeline.name_of(event))) node = event;
  }
  return node;
}

Origin origin_of(const SampledFrame& frame) {
  return {.file = frame.file, .line = frame.line, .function = frame.function};
}

}  // namespace

const Module* Origins::module_of(uint32_t frame) const {
  frame = enclosing(timeline_, frame,
                    [](std::string_view name) { return name.starts_with(kModuleFrame); });
  if (frame == kNone) return nullptr;
  const Module* parent = module_of(timeline_.host[frame].parent);
  const Module*& known = module_by_frame_[{parent, timeline_.host[frame].name}];
  if (known == nullptr) {
    const Module named = module_named(timeline_.name_of(frame).substr(kModuleFrame.size()), parent);
    Module& folded = modules_.try_emplace({named.path, named.type}, named).first->second;
    const uint32_t caller = user_frame_around(timeline_, frame);
    // A layer that is recomputed is called from elsewhere, and is still the same one.
    const bool is_new = instances_.emplace(&folded, timeline_.host[frame].name).second;
    if (is_new && folded.instances++ == 0 && caller != kNone)
      folded.caller = timeline_.name_of(caller);
    known = &folded;
  }
  return known;
}

const Origin& Origins::at_frame(uint32_t frame) const {
  if (frame == kNone) return kUnknownOrigin;
  const uint32_t own = user_frame_around(timeline_, frame);
  const Module* module = module_of(frame);
  const auto [origin, is_new] =
      by_frame_.try_emplace({module, own == kNone ? 0 : timeline_.host[own].name});
  if (is_new && own != kNone) origin->second = origin_of_frame(timeline_.name_of(own));
  origin->second.module = module;
  return origin->second;
}

uint32_t Origins::forward_op_of(uint32_t host_event) const {
  const uint32_t node = backward_node_of(timeline_, host_event);
  if (node == kNone) return kNone;
  // Several ops in a row may show one number. The last of them made the node.
  for (const Thread& thread :
       forward_ops_.empty() ? std::span(timeline_.threads) : std::span<const Thread>()) {
    for (const uint32_t index :
         thread.frames.empty() ? std::span<const uint32_t>() : thread.events) {
      const HostEvent& event = timeline_.host[index];
      if (event.sequence != kNone && backward_node_of(timeline_, index) == kNone)
        forward_ops_[event.sequence] = index;
    }
  }
  return forward_ops_.try_emplace(timeline_.host[node].sequence, kNone).first->second;
}

const Origin& Origins::of(uint32_t host_event) const {
  if (!has_frames(timeline_)) return kUnknownOrigin;
  const Origin& own = at_frame(frame_around(timeline_, host_event));
  // A layer that is recomputed has a module of its own, even in the backward pass.
  const uint32_t forward = own.module == nullptr ? forward_op_of(host_event) : kNone;
  return forward == kNone ? own : at_frame(frame_around(timeline_, forward));
}

const Origin& Origins::filling(Span span) const {
  if (!has_frames(timeline_)) return kUnknownOrigin;
  const std::vector<uint32_t>& frames = main_thread(timeline_).frames;
  const auto overlap_ns = [&](uint32_t index) {
    const Span& frame = timeline_.host[index];
    return Span{std::max(span.start_ns, frame.start_ns), std::min(span.end_ns, frame.end_ns)}
        .duration_ns();
  };
  // A frame that fills much of the span is open at one of these moments.
  uint32_t outer = kNone;
  uint32_t inner = kNone;
  for (const int64_t quarter : {2, 1, 3}) {
    const int64_t time_ns = span.start_ns + (span.end_ns - span.start_ns) / 4 * quarter;
    for (uint32_t at = user_frame_around(timeline_, innermost_at(timeline_, frames, time_ns));
         at != kNone; at = user_frame_around(timeline_, timeline_.host[at].parent)) {
      if (overlap_ns(at) < kMuchOfIt * span.duration_ns()) continue;
      if (inner == kNone || overlap_ns(at) < overlap_ns(inner)) inner = at;
      const bool lies_within = overlap_ns(at) > 0.8 * timeline_.host[at].duration_ns();
      // Of those that fill nearly as much, the innermost says most.
      if (lies_within && (outer == kNone || overlap_ns(at) > 1.05 * overlap_ns(outer))) outer = at;
    }
  }
  if (outer == kNone || timeline_.host[outer].name == timeline_.host[inner].name)
    return at_frame(inner);
  Origin origin = at_frame(outer);
  origin.callee = &at_frame(inner);
  return keep(origin);
}

const Origin& Origins::hottest(const StackSamples& samples,
                               std::span<const SampledStack* const> stacks,
                               const std::set<uint32_t>& loop) const {
  const double total_s = sum_over(stacks, [](const SampledStack* stack) { return stack->seconds; });
  std::vector<const SampledStack*> under(stacks.begin(), stacks.end());
  const SampledFrame* place = nullptr;
  const SampledFrame* callee = nullptr;
  bool has_left_loop = false;
  for (size_t depth = 0;; ++depth) {
    std::map<uint32_t, double> seconds;
    for (const SampledStack* stack : under) {
      if (depth < stack->frames.size()) seconds[stack->frames[depth]] += stack->seconds;
    }
    const auto most =
        std::ranges::max_element(seconds, {}, [](auto& entry) { return entry.second; });
    if (most == seconds.end()) break;
    const SampledFrame& frame = samples.frames[most->first];
    const bool is_last = most->second < kMuchOfIt * total_s;
    // Where the time is spread over a function's lines, the function is still the place.
    if (!frame.is_plumbing()) callee = &frame;
    if (place == nullptr || (frame.owner == "user" && !has_left_loop)) place = &frame;
    has_left_loop |= frame.owner == "user" && !loop.empty() && !loop.contains(most->first);
    if (is_last) break;
    std::erase_if(under, [&](const SampledStack* stack) {
      return depth >= stack->frames.size() || stack->frames[depth] != most->first;
    });
  }
  if (place == nullptr) return kUnknownOrigin;
  Origin origin = origin_of(*place);
  if (callee != nullptr && callee != place) origin.callee = &keep(origin_of(*callee));
  return keep(origin);
}

}  // namespace ridgeline
