#include "frontends/trace/frame_stacks.h"

#include <map>
#include <unordered_map>

#include "decode/timeline/call_kind.h"
#include "decode/timeline/lookup.h"
#include "frontends/trace/profiler_cost.h"

namespace ridgeline {
namespace {

/// One path of calls, with the time in which it was the innermost.
struct CallPath {
  uint32_t caller = kNone;
  StringId name = 0;
  double own_ns = 0;
  Recorded events;
};

class CallTree {
 public:
  CallTree(const Timeline& timeline, Span window) : timeline_(timeline), window_(window) {
    const Thread& thread = main_thread(timeline);
    for (const uint32_t frame : thread.frames) add_frame(frame);
    for (const uint32_t index : events_in(timeline, thread, window)) {
      const uint32_t at = path_of(frame_around(timeline, index));
      if (at == kNone) continue;
      const HostEvent& event = timeline.host[index];
      ++(event.kind == HostKind::kCall ? paths[at].events.calls : paths[at].events.ops);
      if (is_sync(event.call)) paths[at].own_ns -= event.duration_ns();
    }
  }

  std::vector<CallPath> paths;

 private:
  uint32_t path_of(uint32_t frame) const {
    const auto found = path_of_frame_.find(frame);
    return found == path_of_frame_.end() ? kNone : found->second;
  }

  void add_frame(uint32_t index) {
    const HostEvent& frame = timeline_.host[index];
    const double ns =
        Span{std::max(frame.start_ns, window_.start_ns), std::min(frame.end_ns, window_.end_ns)}
            .duration_ns();
    if (ns <= 0) return;
    uint32_t at = path_of(frame.parent);
    const auto [is_own, is_new_name] = is_own_.try_emplace(frame.name);
    if (is_new_name) is_own->second = !is_library_frame(timeline_.names[frame.name]);
    if (is_own->second) {
      if (at != kNone) paths[at].own_ns -= ns;
      const auto [known, is_new] = numbers_.try_emplace({at, frame.name}, paths.size());
      if (is_new) paths.push_back({at, frame.name});
      at = known->second;
      paths[at].own_ns += ns;
    }
    path_of_frame_[index] = at;
  }

  const Timeline& timeline_;
  Span window_;
  std::map<std::pair<uint32_t, StringId>, uint32_t> numbers_;
  std::unordered_map<StringId, bool> is_own_;
  std::unordered_map<uint32_t, uint32_t> path_of_frame_;
};

}  // namespace

StackSamples stacks_of_frames(const Workload& workload, const Constants& constants) {
  const Timeline& timeline = workload.timeline;
  if (!has_frames(timeline)) return {};
  const std::vector<Step>& steps = workload.steps.list;
  const Span window{steps.front().host.start_ns, steps.back().host.end_ns};
  const ProfilerCost cost(timeline, window, constants);
  const std::vector<CallPath> paths = CallTree(timeline, window).paths;

  StackSamples samples;
  std::unordered_map<StringId, uint32_t> numbers;
  for (const CallPath& path : paths) {
    const auto [number, is_new] = numbers.try_emplace(path.name, samples.frames.size());
    if (is_new) {
      const Origin at = origin_of_frame(timeline.names[path.name]);
      samples.frames.push_back(
          {std::string(at.file), at.line, std::string(at.function), at.line, "user"});
    }
    SampledStack stack{path.caller == kNone ? FrameNumbers() : samples.stacks[path.caller].frames};
    stack.frames.push_back(number->second);
    const RealTime real = cost.real_time(std::max(0.0, path.own_ns), path.events, {});
    stack.seconds = (real.dispatch_ns + real.own_work_ns) / 1e9 / static_cast<double>(steps.size());
    samples.stacks.push_back(std::move(stack));
  }
  return samples;
}

}  // namespace ridgeline
