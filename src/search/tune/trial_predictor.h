#pragma once

#include <memory>
#include <string>

#include "frontends/trace/trace_job.h"
#include "job/program/program.h"
#include "search/tune/fix_set.h"
#include "search/tune/tuning.h"

namespace ridgeline {

/// The simulator's view of one trial's recording.
class TrialPredictor {
 public:
  /// Null if there is no recording, or it cannot be read or holds no GPU work.
  static std::unique_ptr<const TrialPredictor> open(const std::string& recording);
  explicit TrialPredictor(Timeline timeline);

  /// Those of the fixes that together give the shortest step.
  FixSet best_of(FixSet fixes) const;
  /// Those of which the recording can tell nothing, as on an unknown GPU.
  FixSet unknown_of(FixSet fixes) const;
  Forecast predict(FixSet fixes) const;
  /// From 0, if the GPU alone sets the step, to 1, if the host does.
  double host_boundness() const;

 private:
  RewriteResult rewrite(const Fix* fix) const;

  Timeline timeline_;
  Workload workload_;
  Job job_;
};

}  // namespace ridgeline
