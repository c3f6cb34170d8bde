#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What is known of a job's ranks apart from their traces. docs/formats.md describes the files.
namespace ridgeline {

/// A collective, a send or a receive that a rank has issued.
struct IssuedCall {
  std::string group;  // empty if only a stack shows the call
  std::string op;
  std::string shapes;
  int64_t number = 0;        // among the group's collectives, or its sends and receives
  std::optional<int> peer;   // of a send or a receive
  bool has_started = false;  // known only under TORCH_NCCL_ENABLE_TIMING
  int64_t repeats = 0;       // how often the rank has lately issued the like
};

struct ProcessGroup {
  std::string name;
  std::string description;
  std::vector<int> members;       // empty for the default group, or if they are unknown
  std::optional<int64_t> issued;  // the number of this rank's last collective in it

  bool is_default() const { return description == "default_pg"; }
};

/// One rank at one moment.
struct RankState {
  enum class Condition : uint8_t {
    kDumped,  // all that is known is its flight recorder's dump
    kAsleep,  // it and its children use next to no CPU
    kBusy,
    kHoldsGil,
    kStopped,  // by a signal or a debugger
    kCutOff,   // a collective has raised an error
    kFailed,   // by any other exception
    kLeft,     // it has ended its script, or destroyed its process group
    kDead,
    kUnreachable,  // its node has stopped writing
  };

  int rank = 0;
  int world_size = 0;  // 0 if unknown
  std::string host;
  int pid = 0;
  Condition condition = Condition::kDumped;
  std::vector<ProcessGroup> groups;
  std::vector<IssuedCall> pending;  // the oldest first
  /// Its last calls, where it cannot tell whether they completed. One with no group comes last,
  /// and is pending unless another is.
  std::vector<IssuedCall> doubtful;
  std::vector<std::string> frames;  // the outermost first, as "FILE(LINE): FUNCTION"
  bool has_old_frames = false;      // from before it stopped answering

  int64_t steps = 0;
  int64_t progress = 0;  // changes with each step and each collective
  double still_s = 0;    // since then
  double longest_step_s = 0;
  int64_t ended_ns = 0;  // since the epoch
  bool trains = false;
  bool evaluates = false;    // a model has been put in eval() since its last step
  bool is_moving = false;    // its stack changes
  bool moves_data = false;   // it reads or writes files
  bool calls_sleep = false;  // at its innermost line

  bool has_ended() const {
    return condition >= Condition::kCutOff && condition <= Condition::kDead;
  }
};

/// The same sample of a run's steps on every rank.
struct RankSteps {
  struct Step {
    int64_t number = 0;
    float step_ms = 0;
    float waiting_ms = 0;  // in collectives, sends and receives
    float input_ms = 0;
    float collector_ms = 0;
    float preempted_ms = 0;        // ready to run, with no core
    std::vector<float> passes_ms;  // in a pipeline, each microbatch's backward pass
  };

  int rank = 0;
  int world_size = 0;
  std::string host;
  int stage = 0;  // of a pipeline
  std::vector<Step> steps;
};

struct RankNotes {
  std::vector<RankState> states;
  bool is_hang = false;  // rather than one node's latest look at its ranks
  std::optional<RankSteps> steps;
};

inline constexpr int kMaxRanks = 1 << 20;

}  // namespace ridgeline
