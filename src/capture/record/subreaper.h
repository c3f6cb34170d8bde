#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "base/io/process.h"

namespace ridgeline {

struct Exit {
  int code = 0;
  int signal = 0;  // that killed it, or 0

  /// From what `waitpid` gives.
  static Exit of(int status);
};

/// A process between us and a job. When we go, however that happens, it ends every process that
/// descends from the job, even those in sessions of their own.
class Subreaper {
 public:
  /// `start` is called in that process, and returns the child that it has forked.
  explicit Subreaper(const std::function<pid_t()>& start);
  Subreaper(const Subreaper&) = delete;
  Subreaper& operator=(const Subreaper&) = delete;
  /// Returns once they have all ended.
  ~Subreaper();

  pid_t job() const { return job_; }
  /// We get SIGCHLD when there is one.
  std::optional<Exit> exit_so_far() const;

 private:
  Channel channel_;
  pid_t pid_ = 0;
  pid_t job_ = 0;
};

}  // namespace ridgeline
