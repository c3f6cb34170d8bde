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
    size_t length = 0;    // of the path to here
    size_t launches = 0;  // likewise
    uint64_t visits = 0;
    uint32_t ends_on_other_threads = 0;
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

  /// Whether this call would lead from a rare path, as of an odd shape, into a common one. The
  /// stretch should then end before it, or no op after it would be replayed.
  bool would_rejoin(const Node& node, const Signature& next) const;

  /// Whether stretches that begin with this call have proved too short for a graph.
  bool leads_nowhere(const Signature& first);
  void note_end(const Node& node, const Signature& first);

  bool is_full() const;
  void drop_graphs();

 private:
  /// Of the stretches that begin with one signature.
  struct Start {
    std::vector<Node*> nodes;
    uint32_t false_starts = 0;  // calls since one was last long enough for a graph
    uint64_t long_stretches = 0;
  };

  bool has_room_for(const Node& node, const Step& step);

  std::deque<Node> nodes_{1};
  /// Each stands for the last few ops before a place where a stretch was once too long.
  std::unordered_set<size_t> cuts_;
  std::unordered_map<const Signature*, Start> starts_;
  std::unordered_map<c10::OperatorHandle, size_t> forms_at_root_;
};

}  // namespace ridgeline::replay
