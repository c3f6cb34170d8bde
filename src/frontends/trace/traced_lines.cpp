#include "frontends/trace/traced_lines.h"

#include "base/lists.h"
#include "decode/timeline/lookup.h"

namespace ridgeline {
namespace {

Line line_in(const StackSamples& samples, uint32_t number) {
  return {samples.frames[number].file, samples.frames[number].line};
}

}  // namespace

TracedLines::TracedLines(const Workload& workload, const Step& step)
    : timeline_(workload.timeline), thread_(main_thread(timeline_)) {
  for (const uint32_t index : thread_.frames) {
    const HostEvent& frame = timeline_.host[index];
    Use& use = uses_[line_of(index)];
    if (!use.first_ns && step.host.holds(frame.start_ns)) use.first_ns = frame.start_ns;
    const uint32_t module = outermost_module(index);
    use.is_in_module |= module != kNone;
    if (module == index && frame.parent != kNone) uses_[line_of(frame.parent)].calls_module = true;
  }
  for (const uint32_t index : thread_.events) {
    if (timeline_.host[index].call == CallKind::kOther) continue;
    uint32_t frame = frame_around(timeline_, index);
    for (; frame != kNone; frame = timeline_.host[frame].parent)
      uses_[line_of(frame)].calls_gpu = true;
  }
}

std::optional<Line> TracedLines::quiet_line(const SampledStack& stack,
                                            const StackSamples& samples) const {
  for (const uint32_t number : stack.frames) {
    if (is_quiet(line_in(samples, number))) return line_in(samples, number);
  }
  return std::nullopt;
}

std::optional<Stretch> TracedLines::stretch_of(const Op& op) const {
  if (op.host_event == kNone) return std::nullopt;
  // By time, as autograd's thread has no frames of its own.
  uint32_t frame = innermost_at(timeline_, thread_.frames, timeline_.host[op.host_event].start_ns);
  const uint32_t module = outermost_module(frame);
  if (module != kNone) frame = timeline_.host[module].parent;
  if (frame == kNone) return std::nullopt;
  return Stretch{line_of(frame), op.pass == Pass::kBackward ? Stretch::Part::kBackward
                                 : module != kNone          ? Stretch::Part::kModel
                                                            : Stretch::Part::kLoop};
}

std::optional<Stretch> TracedLines::stretch_of(const SampledStack& stack,
                                               const StackSamples& samples) const {
  std::optional<Stretch> found;
  for (const uint32_t number : stack.frames) {
    const auto use = uses_.find(line_in(samples, number));
    if (use != uses_.end() && !use->second.is_in_module) found = {use->first};
  }
  if (!found) return found;
  // A line that calls a model also frees its last result, with all that autograd kept for it.
  const bool is_on_line = line_in(samples, stack.frames.back()) == found->line;
  if (stack.phase == "backward") {
    found->part = Stretch::Part::kBackward;
  } else if (uses_.at(found->line).calls_module &&
             (is_on_line || stack.phase == "forward" || is_in_model(stack, samples))) {
    found->part = Stretch::Part::kModel;
  }
  return found;
}

bool TracedLines::is_in_model(const SampledStack& stack, const StackSamples& samples) const {
  return any_in(stack.frames, [&](uint32_t number) {
    const auto use = uses_.find(line_in(samples, number));
    return use != uses_.end() && use->second.is_in_module;
  });
}

Line TracedLines::line_of(uint32_t frame) const {
  const Origin origin = origin_of_frame(timeline_.name_of(frame));
  return {origin.file, origin.line};
}

uint32_t TracedLines::outermost_module(uint32_t frame) const {
  uint32_t found = kNone;
  for (; frame != kNone; frame = timeline_.host[frame].parent) {
    if (timeline_.name_of(frame).starts_with("nn.Module: ")) found = frame;
  }
  return found;
}

}  // namespace ridgeline
