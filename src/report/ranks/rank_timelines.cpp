#include "report/ranks/rank_timelines.h"

#include <fmt/core.h>

#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "machine/simulator/time_splitter.h"
#include "report/timeline_views.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxRanksDrawn = 16;
constexpr size_t kMaxSketchSlices = 1500;  // in a lane, for three steps
constexpr double kMinLoaderShare = 0.01;   // of the step, for loaders to get lanes

/// From when the GPU was free to begin a step, to the end of its work. With no GPU, the host's
/// span.
Span span_of_step(const Workload& workload, size_t place) {
  const auto end_ns = [&](const Step& step) {
    int64_t last_ns = step.host.end_ns;
    for (const uint32_t index : step.gpu_events)
      last_ns = std::max(last_ns, workload.timeline.gpu[index].end_ns);
    return last_ns;
  };
  const std::vector<Step>& steps = workload.steps.list;
  return {place > 0 ? end_ns(steps[place - 1]) : steps[0].host.start_ns, end_ns(steps[place])};
}

ViewSlice slice_over(Span span, StringId name, StringId kind) {
  return {.start_ns = static_cast<double>(span.start_ns),
          .end_ns = static_cast<double>(span.end_ns),
          .name = name,
          .kind = kind,
          .busy_ns = span.duration_ns()};
}

/// What lies in the window, with times that count from its start.
std::vector<ViewSlice> cut_to(Span window, std::span<const ViewSlice> slices) {
  std::vector<ViewSlice> inside;
  for (ViewSlice slice : slices) {
    const double whole_ns = slice.end_ns - slice.start_ns;
    slice.start_ns = std::max(slice.start_ns - static_cast<double>(window.start_ns), 0.0);
    slice.end_ns =
        std::min(slice.end_ns - static_cast<double>(window.start_ns), window.duration_ns());
    if (slice.end_ns <= slice.start_ns) continue;
    slice.busy_ns *= (slice.end_ns - slice.start_ns) / whole_ns;
    inside.push_back(slice);
  }
  return inside;
}

/// Each collective as the wait for its last member and then the transfer, by the digest's place.
std::map<size_t, std::vector<ViewSlice>> collectives_in(Span window, const Alignment& alignment,
                                                        StringTable& names) {
  std::map<size_t, std::vector<ViewSlice>> by_rank;
  for (const MatchedCollective& collective : alignment.collectives) {
    const int64_t begun_ns = collective.last_arrival_ns() - window.start_ns;
    for (const auto& [rank, call, span] : collective.members) {
      if (span.end_ns <= window.start_ns || span.start_ns >= window.end_ns) continue;
      const StringId name = names.intern(collective_name(call->exchange.op));
      const int64_t end_ns = span.end_ns - window.start_ns;
      const int64_t met_ns = std::min(begun_ns, end_ns);
      append(by_rank[rank],
             {slice_over({span.start_ns - window.start_ns, met_ns}, name, names.intern("peers")),
              slice_over({met_ns, end_ns}, name, names.intern("communication"))});
    }
  }
  for (auto& [rank, slices] : by_rank) {
    slices = cut_to({0, window.end_ns - window.start_ns}, slices);
    std::ranges::stable_sort(slices, {}, &ViewSlice::start_ns);
    coarsen(slices, kMaxSketchSlices / 3);
  }
  return by_rank;
}

std::set<size_t> ranks_to_draw(std::span<const RankDigest> ranks, size_t lead,
                               const std::vector<Straggler>& stragglers) {
  std::set<size_t> places{lead};
  for (const Straggler& straggler : stragglers) {
    const auto late = std::ranges::find_if(
        ranks, [&](const RankDigest& rank) { return rank.facts.rank == straggler.rank; });
    if (late != ranks.end() && places.size() < kMaxRanksDrawn / 2)
      places.insert(static_cast<size_t>(late - ranks.begin()));
  }
  const size_t others =
      ranks.size() <= kMaxRanksDrawn ? ranks.size() : kMaxRanksDrawn - places.size();
  for (size_t i = 0; i < others; ++i) places.insert(i * ranks.size() / others);
  return places;
}

}  // namespace

void RankTimelines::add(const Workload& workload, const RankDigest& digest,
                        const std::optional<Gpu>& gpu) {
  if (digest.calls.empty()) return;
  const Timeline& timeline = workload.timeline;
  const size_t middle = digest.steps.size() / 2;
  Sketch sketch{timeline.origin_ns, span_of_step(workload, middle)};
  // Another rank's middle step may be the one before or after.
  const int64_t step_ns = sketch.step.end_ns - sketch.step.start_ns;
  const auto is_near = [&](Span span) {
    return span.end_ns > sketch.step.start_ns - step_ns &&
           span.start_ns < sketch.step.end_ns + step_ns;
  };
  for (const HostEvent& event : timeline.host) {
    if (is_near(event) && is_data_loader(timeline, event))
      sketch.loads.push_back(slice_over(event, names_.intern("DataLoader"), names_.intern("host")));
  }
  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    const GpuEvent& event = timeline.gpu[i];
    if (!is_near(event) || !workload.is_on_device(event)) continue;
    const OpCall* call = workload.call_of(i);
    const Work* work = call == nullptr ? nullptr : &workload.ops.variants[call->variant].work;
    const std::string_view kind = view_kind(resource_of(workload.traits(event), work, gpu));
    if (kind != "communication")
      sketch.kernels.push_back(slice_over(event, event.name, names_.intern(kind)));
  }
  std::ranges::stable_sort(sketch.loads, {}, &ViewSlice::start_ns);
  coarsen(sketch.loads, kMaxSketchSlices);
  coarsen(sketch.kernels, kMaxSketchSlices);
  for (ViewSlice& slice : sketch.kernels)
    slice.name = intern_for_view(short_kernel_name(timeline.names[slice.name]), names_);
  sketches_[digest.path] = std::move(sketch);
}

std::shared_ptr<const TimelineViews> RankTimelines::draw(std::span<const RankDigest> ranks,
                                                         const Alignment& alignment,
                                                         const Report& report) const {
  if (sketches_.size() < 2 || !sketches_.contains(report.path)) return nullptr;
  const auto lead =
      static_cast<size_t>(std::ranges::find(ranks, report.path, &RankDigest::path) - ranks.begin());
  const auto moved = [](Span span, int64_t by_ns) {
    return Span{span.start_ns + by_ns, span.end_ns + by_ns};
  };
  const Sketch& leading = sketches_.at(report.path);
  const Span window = moved(leading.step, leading.origin_ns - alignment.offsets_ns[lead]);

  auto views = std::make_shared<TimelineViews>();
  for (StringId id = 0; id < names_.size(); ++id) views->names.intern(names_[id]);
  std::map<size_t, std::vector<ViewSlice>> collectives =
      collectives_in(window, alignment, views->names);
  TimelineView& view = views->list.emplace_back();
  view.step_ms = window.duration_ns() / kNsPerMs;
  for (const size_t place : ranks_to_draw(ranks, lead, report.stragglers)) {
    const auto found = sketches_.find(ranks[place].path);
    if (found == sketches_.end()) continue;
    const Sketch& sketch = found->second;
    const Span own = moved(window, alignment.offsets_ns[place] - sketch.origin_ns);
    const std::optional<int> rank = ranks[place].facts.rank;
    const std::string group = rank ? fmt::format("Rank {}", *rank) : file_name(ranks[place].path);
    const std::vector<ViewSlice> loads = cut_to(own, sketch.loads);
    if (sum_over(loads, [](const ViewSlice& load) { return load.busy_ns; }) >
        kMinLoaderShare * window.duration_ns())
      view.lanes.push_back({"Loader", loads, group});
    if (!sketch.kernels.empty()) view.lanes.push_back({"GPU", cut_to(own, sketch.kernels), group});
    view.lanes.push_back({"Comms", std::move(collectives[place]), group});
  }
  return views;
}

}  // namespace ridgeline
