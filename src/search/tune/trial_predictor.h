#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontends/trace/trace_job.h"
#include "job/program/program.h"
#include "search/tune/tuning.h"

namespace ridgeline {

using Choices = std::vector<std::string>;

/// The simulator's view of one trial's recording.
class TrialPredictor {
 public:
  /// Null if there is no recording, or it holds no GPU work.
  static std::unique_ptr<const TrialPredictor> open(const std::string& recording);
  explicit TrialPredictor(Timeline timeline);

  /// Those of the choices that together give the shortest step.
  Choices best_of(const Choices& choices) const;
  /// Those of which the recording can tell nothing, as on an unknown GPU.
  Choices unknown_of(const Choices& choices) const;
  Forecast predict(const Choices& choices) const;

 private:
  Timeline timeline_;
  Workload workload_;
  Job job_;
};

}  // namespace ridgeline
