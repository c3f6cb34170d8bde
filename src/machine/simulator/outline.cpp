#include "machine/simulator/outline.h"

#include "base/lists.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxPaths = 24;  // into one node; beyond that the oldest are dropped

using Link = Outline::Link;
using Paths = std::vector<Link>;  // the longest from each earlier stop

bool has_same_source(const Link& a, const Link& b) {
  return a.from == b.from && a.steps_back == b.steps_back;
}

void keep_longest(Paths& paths, const Link& path) {
  const auto same = std::find_if(paths.begin(), paths.end(),
                                 [&](const Link& other) { return has_same_source(other, path); });
  if (same == paths.end()) return paths.push_back(path);
  same->lag_ns = std::max(same->lag_ns, path.lag_ns);
}

/// Drops each path that can never be longer than one through a later stop.
void prune(Paths& paths, std::span<const Paths> into_stop) {
  const Paths all = paths;
  std::erase_if(paths, [&](const Link& path) {
    return any_in(all, [&](const Link& later) {
      return later.steps_back == 0 && any_in(into_stop[later.from], [&](const Link& first) {
               return has_same_source(first, path) && first.lag_ns + later.lag_ns >= path.lag_ns;
             });
    });
  });
  if (paths.size() <= kMaxPaths) return;
  const auto age = [](const Link& path) {
    return path.steps_back > 0 || path.from == 0 ? kNone : path.from;
  };
  std::sort(paths.begin(), paths.end(),
            [&](const Link& a, const Link& b) { return age(a) > age(b); });
  paths.resize(kMaxPaths);
}

std::optional<Exchange> exchange_of(const Node& node) {
  const bool communicates = node.lane == Lane::kStream && node.resource == Resource::kCommunication;
  return communicates ? std::optional(node.action->exchange) : std::nullopt;
}

}  // namespace

Outline outline_of(const Graph& graph) {
  // A full queue only limits how far the host runs ahead.
  const auto matters = [](const Edge& edge) { return edge.wait != Wait::kQueueFull; };
  std::vector<uint32_t> stop_of(graph.size(), kNone);
  for (uint32_t node = 0; node < graph.size(); ++node) {
    if (exchange_of(graph[node])) stop_of[node] = 0;
    for (const Edge& edge : graph.edges_into(node)) {
      if (edge.steps_back > 0 && matters(edge)) stop_of[edge.from] = 0;
    }
  }
  Outline outline{{{}}};
  for (uint32_t node = 0; node < graph.size(); ++node) {
    if (stop_of[node] == kNone) continue;
    stop_of[node] = static_cast<uint32_t>(outline.stops.size());
    outline.stops.push_back({graph[node].duration_ns, exchange_of(graph[node])});
  }

  std::vector<Paths> to_end(graph.size());
  std::vector<Paths> into_stop(outline.stops.size());
  for (uint32_t node = 0; node < graph.size(); ++node) {
    Paths& paths = to_end[node];
    const std::span edges = graph.edges_into(node);
    if (!any_in(edges, [](const Edge& edge) { return edge.steps_back == 0; })) paths.emplace_back();
    for (const Edge& edge : edges) {
      if (!matters(edge)) continue;
      if (stop_of[edge.from] != kNone) {
        keep_longest(paths, {0, stop_of[edge.from], edge.steps_back, edge.lag_ns});
        continue;
      }
      for (const Link& path : to_end[edge.from])
        keep_longest(paths, {0, path.from, path.steps_back, path.lag_ns + edge.lag_ns});
    }
    if (edges.size() > 1 && paths.size() > 4) prune(paths, into_stop);
    if (stop_of[node] == kNone) {
      for (Link& path : paths) path.lag_ns += graph[node].duration_ns;
      continue;
    }
    for (Link& path : paths) path.to = stop_of[node];
    append(outline.links, paths);
    into_stop[stop_of[node]] = paths;
  }
  return outline;
}

}  // namespace ridgeline
