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

/// A job that shares our terminal, streams and process group, as if it had been run directly.
class Child {
 public:
  /// Throws `Error` if it cannot be started.
  Child(const std::vector<std::string>& command,
        const std::map<std::string, std::string>& variables, const HeldSignals& signals);

  /// Waits a moment, passing on any signal that was sent to us alone.
  std::optional<Exit> wait_briefly();
  void terminate() const;

 private:
  const HeldSignals& signals_;
  pid_t pid_ = 0;
};

}  // namespace ridgeline
