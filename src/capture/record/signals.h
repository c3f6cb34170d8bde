#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "base/io/process.h"

namespace ridgeline {

/// Holds back the signals that are meant for a job, while it lives. Make it before any thread.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  /// Waits a moment for one, and returns those that have come, but for our own.
  std::vector<siginfo_t> wait_briefly() const;
  /// Gives a forked process the signals as they were before.
  void release() const;

 private:
  sigset_t held_{};
  sigset_t before_{};
  bool ignored_children_ = false;
};

/// Whether the signal asks us to end, as Ctrl-C does. Under `nohup`, a hang-up does not.
bool asks_to_end(int signal);

/// Does to us what Ctrl-Z would have done had it not been held, until we are continued.
void suspend();

/// A signal does not say whether it was sent to us alone, or to our whole process group or service,
/// and so to the job as well. A process that stands beside the job and does nothing can tell.
class SignalSentinel {
 public:
  /// Its title holds the command, so that `pkill -f` finds it when it finds the job.
  explicit SignalSentinel(const std::vector<std::string>& command);
  SignalSentinel(const SignalSentinel&) = delete;
  SignalSentinel& operator=(const SignalSentinel&) = delete;
  ~SignalSentinel();

  /// Those of our signals that the job has not had. Call it after each wait, even with none.
  std::vector<siginfo_t> missed_by(pid_t job, std::vector<siginfo_t> signals);

 private:
  Channel channel_;
  pid_t pid_ = 0;
  pid_t group_ = 0;    // the job's, when last seen
  std::string early_;  // signals that it had just before we did
};

}  // namespace ridgeline
