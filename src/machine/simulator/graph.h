#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "job/program/program.h"
#include "machine/cost/resource.h"

namespace ridgeline {

/// Why one node waits for another.
enum class Wait : uint8_t {
  kHostOrder,
  kThreadHandOff,
  kLaunch,
  kStreamOrder,
  kEvent,
  kSync,
  kQueueFull,
  kLoaderWorkers,
};
std::string_view wait_name(Wait wait);

struct Edge {
  uint32_t from = 0;
  Wait wait = Wait::kHostOrder;
  uint16_t steps_back = 0;  // 1: on that node in the step before
  double lag_ns = 0;
};

enum class Lane : uint8_t { kHost, kStream, kLoaderWorkers };

struct Node {
  Lane lane = Lane::kHost;
  Resource resource = Resource::kUnknown;
  double duration_ns = 0;
  double uncertainty = 0;  // of the duration, as a logarithm: 0.1 is about 10% either way
  const Op* op = nullptr;
  const Action* action = nullptr;
};

/// One step's dependencies. Within a step, edges lead only from earlier nodes to later ones.
class Graph {
 public:
  /// The edges added next are those that this node waits for.
  uint32_t add(const Node& node) {
    nodes_.push_back(node);
    first_edge_.push_back(first_edge_.back());
    return size() - 1;
  }
  void depend(const Edge& edge) {
    edges_.push_back(edge);
    ++first_edge_.back();
  }

  void reserve(uint32_t nodes, size_t edges) {
    nodes_.reserve(nodes);
    first_edge_.reserve(size_t{nodes} + 1);
    edges_.reserve(edges);
  }

  uint32_t size() const { return static_cast<uint32_t>(nodes_.size()); }
  const Node& operator[](uint32_t index) const { return nodes_[index]; }
  std::span<Node> nodes() { return nodes_; }
  std::span<const Node> nodes() const { return nodes_; }
  std::span<const Edge> edges_into(uint32_t index) const {
    return {edges_.data() + first_edge_[index], edges_.data() + first_edge_[index + 1]};
  }

 private:
  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
  std::vector<uint32_t> first_edge_{0};
};

}  // namespace ridgeline
