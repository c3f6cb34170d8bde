#include "decode/timeline/captures.h"

#include <algorithm>
#include <tuple>

namespace ridgeline {
namespace {

constexpr std::string_view kCapture = "graph capture#";
constexpr std::string_view kReplay = "graph replay#";

/// What follows the prefix in an annotation's name; empty for any other event.
std::string_view label_of(const Timeline& timeline, const HostEvent& event,
                          std::string_view prefix) {
  if (event.kind != HostKind::kAnnotation) return {};
  const std::string_view name = timeline.names[event.name];
  return name.starts_with(prefix) ? name.substr(prefix.size()) : std::string_view();
}

/// Threads are ignored: the one that captures waits while autograd's runs.
void nest_by_time(Capture& capture) {
  constexpr size_t kDeepest = 64;
  std::vector<uint32_t> open;
  for (uint32_t i = 0; i < capture.size(); ++i) {
    while (!open.empty() && capture[open.back()].end_ns <= capture[i].start_ns) open.pop_back();
    if (!open.empty()) capture[i].parent = open.back();
    if (open.size() < kDeepest) open.push_back(i);
  }
}

}  // namespace

void set_aside_captures(Timeline& timeline) {
  StringId name = 0;
  while (name < timeline.names.size() && !timeline.names[name].starts_with(kCapture)) ++name;
  if (name == timeline.names.size()) return;
  std::vector<HostEvent> marks;
  std::copy_if(
      timeline.host.begin(), timeline.host.end(), std::back_inserter(marks),
      [&](const HostEvent& event) { return !label_of(timeline, event, kCapture).empty(); });
  if (marks.empty()) return;
  const auto before = [](const Span& a, const Span& b) {
    return std::tie(a.start_ns, b.end_ns) < std::tie(b.start_ns, a.end_ns);
  };
  std::sort(marks.begin(), marks.end(), before);

  size_t kept = 0;
  for (const HostEvent& event : timeline.host) {
    const auto after = std::partition_point(marks.begin(), marks.end(), [&](const Span& mark) {
      return mark.start_ns <= event.start_ns;
    });
    if (after == marks.begin() || !after[-1].holds(event.start_ns)) {
      timeline.host[kept++] = event;
    } else if (event.kind == HostKind::kOp || event.kind == HostKind::kAnnotation) {
      timeline.captures[std::string(label_of(timeline, after[-1], kCapture))].push_back(event);
    }
  }
  timeline.host.truncate(kept);
  for (auto& [label, capture] : timeline.captures) {
    std::stable_sort(capture.begin(), capture.end(), before);
    nest_by_time(capture);
  }
}

const Capture* capture_of(const Timeline& timeline, const HostEvent& launch) {
  if (launch.call != CallKind::kGraphLaunch || launch.parent == kNone) return nullptr;
  const auto found =
      timeline.captures.find(label_of(timeline, timeline.host[launch.parent], kReplay));
  return found == timeline.captures.end() ? nullptr : &found->second;
}

}  // namespace ridgeline
