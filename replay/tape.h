// Every stretch that the job has run, as a tree of steps. Stretches that begin alike share a path,
// so a branch in the job, an evaluation and a recurring shape are all just other paths.
#pragma once

#include <deque>
#include <unordered_set>

#include "graphs.h"

namespace ridgeline::replay {

class Tape {
 public:
  struct Node {
    Step step;
    Node* parent = nullptr;
    size_t length = 0;  // of the path to here
    std::vector<Node*> children;
    /// If a stretch has ended here.
    std::unique_ptr<Graphs> graphs;

    std::vector<Step> path() const;
  };

  Node& root() { return nodes_.front(); }

  /// Null if the step is to run eagerly, because its operator keeps coming in new forms here.
  Node* follow(Node& node, const Step& step);

  /// Whether to launch the stretch now, though the job does not need it yet.
  bool is_time_to_launch(const Node& node, int64_t held_bytes);

  /// Whether stretches that begin with this call have proved too short for a graph.
  bool leads_nowhere(const Signature& first);
  void note_end(const Node& node, const Signature& first);

  bool is_full() const;
  void drop_graphs();

 private:
  std::deque<Node> nodes_{1};
  /// Each stands for the last few ops before a place where a stretch was once too long.
  std::unordered_set<size_t> cuts_;
  std::unordered_map<const Signature*, std::vector<Node*>> first_nodes_;
  /// Calls of each signature since it last began a stretch of a useful length.
  std::unordered_map<const Signature*, uint32_t> false_starts_;
};

}  // namespace ridgeline::replay
