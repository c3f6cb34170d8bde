#pragma once

#include <span>
#include <string>
#include <vector>

#include "frontends/script/step_log.h"
#include "machine/cost/library_kernels.h"

namespace ridgeline {

/// Gives logged steps their times on a GPU, and writes them as the profiler would have.
class Playback {
 public:
  Playback(const StepLog& log, const Gpu& gpu);

  /// From an idle GPU until it is idle again.
  double time_ns(const LoggedStep& step) const;
  double kernels_ns(const LoggedStep& step) const;
  /// A whole trace, of these steps one after another.
  std::string trace(std::span<const LoggedStep* const> steps) const;

  /// What one call does.
  struct Timed {
    std::vector<LibraryKernel> kernels;
    double host_ns = 0;  // before its first launch
  };

 private:
  const StepLog& log_;
  const Gpu& gpu_;
  std::vector<Timed> calls_;
};

}  // namespace ridgeline
