#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/io/process.h"
#include "capture/record/processes.h"
#include "decode/timeline/rank_notes.h"

// Each second, or twice a second while it stands still, each process that takes steps or is one of
// several ranks replaces STEM.pulse in the spool. It is a `RankState` as far as the process knows
// it, with the members of `Pulse`.
// STEM.nccl and STEM.others are its flight recorders' dumps, and STEM.steps its log of steps.
namespace ridgeline {

struct Pulse {
  RankState state;
  bool is_expected = false;  // only its launcher says that it is this rank: it has yet to join
  int64_t beat = 0;
  int64_t thread = 0;  // that takes the steps
  std::string pid_namespace;
  std::string python;
  double step_s = 0;  // of late
  double own_s = 0;   // likewise, without its waits for other ranks
  std::map<std::string, double> phases_s;
  bool is_in_wait = false;  // for a Work
  std::vector<std::string> nccl_groups;
  /// Its recorders that have seen a call, once it has stood still long enough to ask them.
  std::optional<std::vector<std::string>> recorders;
  std::vector<std::string> dumps;
};

/// Throws `Error`.
Pulse read_pulse(const std::string& stem);
std::vector<std::string> stems_with_pulses(const std::string& spool);

/// Follows one process, by its pulse and from outside. Times are the watcher's seconds.
class WatchedProcess {
 public:
  /// A sign of work is remembered for `memory_s`. Throws `Error`.
  WatchedProcess(std::string stem, double now_s, double memory_s);

  /// False if the process has withdrawn its pulse. `all` is read only if it is needed.
  bool look(double now_s, int64_t now_ns, std::optional<Processes>& all);

  const RankState& state() const { return state_; }
  const Pulse& pulse() const { return pulse_; }
  const std::string& stem() const { return stem_; }
  /// It becomes readable as the process dies. -1 after that, or on a kernel that has none.
  int death_descriptor() const { return *death_; }

 private:
  void note_activity(double now_s, std::optional<Processes>& all);
  void note_calls();
  void read_stack_from_outside(double now_s);

  std::string stem_;
  double memory_s_;
  Pulse pulse_;
  RankState state_;
  bool is_visible_;  // its id means the same to us
  Descriptor death_;
  std::optional<int64_t> died_ns_;
  double beat_at_s_;

  /// All that is forgotten when the process moves on.
  struct Standstill {
    double since_s = 0;
    std::optional<std::pair<double, ProcessActivity>> activity;
    std::optional<double> busy_at_s;
    std::optional<double> data_at_s;
    std::optional<double> moved_at_s;
    std::optional<double> spied_at_s;
    bool is_measured = false;
    std::vector<std::string> spied_frames;
    std::optional<RankState> dumped;
  };
  Standstill still_;
};

inline constexpr double kStillS = 2;  // after which a rank is looked at closely

}  // namespace ridgeline
