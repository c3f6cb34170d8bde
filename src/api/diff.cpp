#include "ridgeline/diff.h"

#include "api/diff_runs.h"
#include "api/traces.h"
#include "base/lists.h"
#include "diff/comparison.h"
#include "ridgeline/error.h"

namespace ridgeline {

Diff diff(const std::string& before, const std::string& after, const Options& options) {
  return diff_runs({before}, after, options);
}

Diff diff_runs(const std::vector<std::string>& baselines, const std::string& after,
               const Options& options) {
  if (baselines.empty()) throw Error("there is no run to compare with. Give at least one.");
  if (options.step_ms) throw Error("one step time cannot stand for two traces. Leave it out.");
  Comparison comparison(analysis_options(options));
  std::vector<Warning> skipped;
  std::vector<std::string> paths = baselines;
  paths.push_back(after);
  for (const std::string& path : paths) {
    Lead lead = lead_timeline({path}, options);
    comparison.add(lead.timeline);
    append(skipped, std::move(lead.skipped));
  }
  Diff result = std::move(comparison).finish();
  append(result.warnings, std::move(skipped));
  return result;
}

}  // namespace ridgeline
