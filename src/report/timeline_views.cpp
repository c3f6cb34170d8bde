#include "report/timeline_views.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <map>

#include "base/lists.h"
#include "base/text.h"
#include "machine/simulator/replayed_idle.h"
#include "machine/simulator/replayed_step.h"
#include "predict/combiner.h"
#include "report/diagnoses/verdict.h"
#include "report/host_frames.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxSlices = 7500;      // in a view
constexpr size_t kMaxFrameSlices = 600;  // in each of its lanes of frames
constexpr size_t kMaxStreams = 6;
constexpr size_t kMaxNames = 3000;
constexpr size_t kMaxName = 120;
constexpr size_t kMaxSamples = 600;
constexpr double kFarAhead = 0.1;  // of a step

class ViewBuilder {
 public:
  ViewBuilder(const Program& program, const Replay& replay, StringTable& names)
      : program_(program), replay_(replay), names_(names), is_critical_(replay.graph().size()) {
    for (const Schedule::Link& link : replay.schedule().critical_path())
      is_critical_[link.node] = true;
  }

  /// With a timeline, the frames around the host's ops come first.
  std::vector<ViewLane> lanes(const Timeline* timeline) {
    std::vector<ViewLane> lanes = streams();
    if (!lanes.empty()) lanes.push_back(idle());
    double start_ns = INFINITY;
    for (const ViewLane& lane : lanes)
      start_ns = lane.slices.empty() ? start_ns : std::min(start_ns, lane.slices.front().start_ns);

    ViewLane host = this->host();
    const double host_start_ns = host.slices.empty() ? start_ns : host.slices.front().start_ns;
    if (!lanes.empty() && start_ns - host_start_ns > kFarAhead * replay_.schedule().step_ns()) {
      host.name = "Host (ahead)";
      const bool keeps_pace = host.slices.back().end_ns - host_start_ns >
                              (1 - kFarAhead) * replay_.schedule().step_ns();
      keeps_pace ? wrap(host, start_ns) : shift(host, start_ns - host_start_ns);
    } else {
      start_ns = std::min(start_ns, host_start_ns);
    }
    lanes.insert(lanes.begin(), std::move(host));
    for (ViewLane& lane : lanes) shift(lane, -start_ns);
    std::vector<ViewLane> frames;
    if (timeline != nullptr) frames = frames_over(lanes.front(), *timeline);
    for (ViewLane& lane : frames) coarsen(lane.slices, kMaxFrameSlices);
    for (ViewLane& lane : lanes) coarsen(lane.slices, kMaxSlices / lanes.size());
    append(frames, std::move(lanes));
    return frames;
  }

 private:
  static void shift(ViewLane& lane, double by_ns) {
    for (ViewSlice& slice : lane.slices) {
      slice.start_ns += by_ns;
      slice.end_ns += by_ns;
    }
  }

  /// Shows what the host does during the GPU's step, part of which is for the next one.
  void wrap(ViewLane& lane, double start_ns) const {
    const double step_ns = replay_.schedule().step_ns();
    std::vector<ViewSlice> wrapped;
    const double first_lap = std::floor((start_ns - lane.slices.front().start_ns) / step_ns);
    for (const double lap : {first_lap, first_lap + 1}) {
      for (ViewSlice slice : lane.slices) {
        slice.start_ns = std::max(slice.start_ns + lap * step_ns, start_ns);
        slice.end_ns = std::min(slice.end_ns + lap * step_ns, start_ns + step_ns);
        slice.busy_ns = slice.end_ns - slice.start_ns;
        if (slice.busy_ns > 0) wrapped.push_back(slice);
      }
    }
    lane.slices = std::move(wrapped);
  }

  ViewSlice slice(double start_ns, double end_ns, std::string_view name, std::string_view kind,
                  bool is_critical, const Op* op = nullptr) {
    const StringId id = intern_for_view(name, names_);
    return {start_ns,    end_ns,        id, names_.intern(kind),
            is_critical, number_of(op), 1,  end_ns - start_ns};
  }

  /// From 1, in the program's order.
  uint32_t number_of(const Op* op) const {
    return op == nullptr ? 0 : static_cast<uint32_t>(op - program_.ops.data()) + 1;
  }

  /// A frame lasts for as long as the host's ops stay inside it, and inside those around it.
  std::vector<ViewLane> frames_over(const ViewLane& host, const Timeline& timeline) {
    const bool trains = program_.trains();
    std::vector<ViewLane> lanes;
    std::vector<std::string> open;
    for (const ViewSlice& inner : host.slices) {
      const Op& op = program_.ops[inner.op - 1];
      const std::vector<std::string> frames =
          frames_around(op, op.actions[inner.action], trains, timeline);
      const auto kept =
          static_cast<size_t>(std::ranges::mismatch(frames, open).in1 - frames.begin());
      lanes.resize(std::max(lanes.size(), frames.size()));
      for (size_t depth = 0; depth < frames.size(); ++depth) {
        std::vector<ViewSlice>& slices = lanes[depth].slices;
        if (depth >= kept)
          slices.push_back(slice(inner.start_ns, inner.end_ns, frames[depth], "frame", false));
        slices.back().end_ns = inner.end_ns;
        slices.back().busy_ns = inner.end_ns - slices.back().start_ns;
      }
      open = frames;
    }
    if (!lanes.empty()) lanes.front().name = "Inside";
    return lanes;
  }

  ViewSlice host_slice(const Node& node, double start_ns, double end_ns, std::string_view kind) {
    const bool is_own_work = node.action->kind == Action::Kind::kOwnWork;
    ViewSlice made =
        slice(start_ns, end_ns, is_own_work ? "CPU work" : node.op->name, kind, false, node.op);
    made.action = static_cast<uint32_t>(node.action - node.op->actions.data());
    return made;
  }

  ViewLane host() {
    ViewLane lane{"Host"};
    double now_ns = 0;
    std::pair<const Op*, std::string_view> open;  // the last slice's op and phase
    for (const uint32_t step : {kShownStep - 1, kShownStep}) {
      for (uint32_t i = 0; i < replay_.graph().size(); ++i) {
        const Node& node = replay_.graph()[i];
        if (node.lane != Lane::kHost) continue;
        const Schedule::Slot& slot = replay_.schedule().at(step, i);
        const double from_ns = std::exchange(now_ns, slot.end_ns);
        if (step != kShownStep) continue;
        if (slot.start_ns > from_ns) {
          lane.slices.push_back(host_slice(node, from_ns, slot.start_ns, "wait"));
          open = {};
        }
        const std::pair<const Op*, std::string_view> now{node.op, phase_of(*node.op, *node.action)};
        if (std::exchange(open, now) != now)
          lane.slices.push_back(host_slice(node, slot.start_ns, slot.start_ns, "host"));
        ViewSlice& last = lane.slices.back();
        last.end_ns = slot.end_ns;
        last.busy_ns = last.end_ns - last.start_ns;
        last.is_critical |= is_critical_[i];
      }
    }
    return lane;
  }

  std::vector<ViewLane> streams() {
    std::vector<ViewLane> lanes;
    std::map<uint16_t, size_t> lane_of;
    std::map<std::string_view, std::string> short_names;
    for (uint32_t i = 0; i < replay_.graph().size(); ++i) {
      const Node& node = replay_.graph()[i];
      if (!is_gpu_work(node)) continue;
      const size_t number = lane_of.try_emplace(node.action->stream, lane_of.size()).first->second;
      if (number == lanes.size() && number < kMaxStreams)
        lanes.push_back({fmt::format("Stream {}", number + 1)});
      if (number == kMaxStreams) lanes.back().name = "Other streams";
      const auto [name, is_new] = short_names.try_emplace(node.action->name);
      if (is_new)
        name->second =
            node.action->name.empty() ? "(not recorded)" : short_kernel_name(node.action->name);
      const bool has_op = node.op->work->is_modelled() && node.op->name != node.action->name;
      const Schedule::Slot& slot = replay_.schedule().at(kShownStep, i);
      lanes[std::min(number, kMaxStreams - 1)].slices.push_back(slice(
          slot.start_ns, slot.end_ns,
          has_op ? fmt::format("{}: {}", without_prefix(node.op->name, "aten::"), name->second)
                 : name->second,
          view_kind(node.resource), is_critical_[i], node.op));
    }
    for (ViewLane& lane : lanes)
      std::stable_sort(lane.slices.begin(), lane.slices.end(),
                       [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
    if (lanes.size() == 1) lanes[0].name = "GPU";
    return lanes;
  }

  ViewLane idle() {
    ViewLane lane{"GPU idle"};
    for (const IdleGap& gap : find_idle_gaps(replay_))
      lane.slices.push_back(slice(gap.start_ns, gap.end_ns, gap.op, gap.cause, false));
    return lane;
  }

  const Program& program_;
  const Replay& replay_;
  StringTable& names_;
  std::vector<bool> is_critical_;
};

std::vector<std::string> ids_of(const std::vector<Advice>& fixes) {
  std::vector<std::string> ids;
  for (const Advice& fix : fixes) ids.push_back(fix.id);
  return ids;
}

}  // namespace

void coarsen(std::vector<ViewSlice>& slices, size_t most) {
  if (slices.size() <= most) return;
  const double width_ns =
      2 * (slices.back().end_ns - slices.front().start_ns) / static_cast<double>(most);
  std::vector<ViewSlice> runs;
  double longest_ns = 0;
  for (const ViewSlice& slice : slices) {
    if (runs.empty() || slice.end_ns - runs.back().start_ns > width_ns) {
      runs.push_back(slice);
      longest_ns = slice.busy_ns;
      continue;
    }
    ViewSlice& run = runs.back();
    run.end_ns = std::max(run.end_ns, slice.end_ns);
    run.is_critical |= slice.is_critical;
    run.busy_ns += slice.busy_ns;
    ++run.events;
    if (slice.busy_ns <= longest_ns) continue;
    longest_ns = slice.busy_ns;
    std::tie(run.name, run.kind, run.op) = std::tuple(slice.name, slice.kind, slice.op);
  }
  runs.resize(std::min(runs.size(), most + 1));
  slices = std::move(runs);
}

StringId intern_for_view(std::string_view name, StringTable& names) {
  return names.intern(names.size() < kMaxNames ? name.substr(0, kMaxName) : "(one of many)");
}

std::string_view view_kind(Resource resource) {
  constexpr std::array<std::string_view, 5> kNames{"compute", "memory", "other", "communication",
                                                   "transfer"};
  return kNames[static_cast<size_t>(resource)];
}

std::shared_ptr<TimelineViews> blank_views(const Job& job, const Timeline& timeline) {
  const auto& samples = timeline.samples;
  auto views = std::make_shared<TimelineViews>();
  views->gpu = job.machine.gpu;
  for (size_t i = 0; i < samples.size(); i += 1 + samples.size() / kMaxSamples)
    views->samples.push_back(samples[i]);
  if (timeline.run_profile) views->series = timeline.run_profile->series;
  return views;
}

void draw_step(const Job& job, const Timeline& timeline, std::vector<std::string> fixes,
               TimelineViews& views) {
  const Replay replay(job.program, job.machine);
  const TimeSplit time = split_time(replay);
  const Timeline* with_frames = fixes.empty() ? &timeline : nullptr;
  views.list.push_back({std::move(fixes), replay.step_ms(), replay.step_ms_range(),
                        judge(job, replay, time), time,
                        ViewBuilder(job.program, replay, views.names).lanes(with_frames)});
}

void draw_fixes(const Job& job, const Timeline& timeline, const Report& report,
                TimelineViews& views) {
  const auto draw = [&](const std::vector<std::string>& ids) {
    if (any_in(views.list, [&](const TimelineView& drawn) { return drawn.fixes == ids; })) return;
    Job changed = job;
    for (const FixChoice& choice : choose_fixes(ids)) apply_fix(choice, changed);
    draw_step(changed, timeline, ids, views);
  };
  draw({});
  for (const RankedFix& fix : report.fixes) draw({fix.id});
  if (!report.combination) return;
  draw(ids_of(report.combination->fixes));

  // For those who may not change their numerics.
  if (!any_in(report.combination->fixes, [](const Advice& fix) { return fix.numerics != "same"; }))
    return;
  std::vector<FixChoice> exact;
  for (const Fix* fix : all_fixes()) {
    if (!fix->changes_numerics()) exact.push_back({fix});
  }
  const std::optional<Combination> best = Combiner(job).best(exact);
  if (best && best->fixes.size() > 1) draw(ids_of(best->fixes));
}

}  // namespace ridgeline
