#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

/// Holds back the signals that are meant for a job, while it lives. Make it before any thread.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  const sigset_t& held() const { return held_; }
  const sigset_t& before() const { return before_; }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

struct Exit {
  int code = 0;
  int signal = 0;  // that killed it, or 0
};

using Variables = std::map<std::string, std::string>;

class Child {
 public:
  /// With no `log` the job shares our terminal, streams and process group, as if it had been run
  /// directly. With one it is kept apart, and writes there. Throws `Error` if it cannot be started.
  Child(const std::vector<std::string>& command, const Variables& variables,
        const HeldSignals& signals, const std::string& log = "");

  /// Waits a moment, passing on any signal that was sent to us alone.
  std::optional<Exit> wait_briefly();
  void terminate() const;
  /// Whether we have been asked to end, as by Ctrl-C.
  bool was_interrupted() const { return was_interrupted_; }

 private:
  const HeldSignals& signals_;
  pid_t pid_ = 0;
  bool was_interrupted_ = false;
};

/// Ends every process that descends from this one when it goes, even those in sessions of their
/// own.
class Reaper {
 public:
  Reaper();
  Reaper(const Reaper&) = delete;
  Reaper& operator=(const Reaper&) = delete;
  ~Reaper();
};

}  // namespace ridgeline
