#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "decode/timeline/rank_notes.h"

namespace ridgeline {

/// The subfolder `live` of a run's output. What is in it outlives a SIGKILL, and it is all that the
/// nodes of a job share. It is made when there is first something to write. Each throws `Error`.
class LiveFolder {
 public:
  explicit LiveFolder(const std::string& output);

  /// Adds what is new in a process's log of steps to its rank's.
  void copy_steps(const std::string& log, int rank);
  void publish(std::span<const RankState> own);
  /// Takes back what was published, as when all the ranks prove to be on this node.
  void withdraw();
  /// Those of a node that has stopped writing are unreachable. Nothing if other nodes judge.
  std::optional<std::vector<RankState>> read_other_nodes(double now_s);
  void forget_other_nodes() { nodes_.clear(); }

  /// Null takes back the one that was saved.
  void save_hang(const std::vector<RankState>* states);
  /// "" unless one is saved.
  std::string hang_file() const;

 private:
  std::string path_for(const std::string& name) const;

  struct Node {
    std::string text;
    std::vector<RankState> states;
    double changed_at_s = 0;
  };
  std::string path_;
  std::string own_name_;
  std::map<int, std::pair<std::string, std::streamoff>> copied_;  // by rank: a log, and how far
  std::map<std::string, Node> nodes_;
  bool has_hang_ = false;
};

/// Whether an output folder holds only what other nodes of a job that is starting have just
/// written.
bool awaits_other_nodes(const std::string& output);

}  // namespace ridgeline
