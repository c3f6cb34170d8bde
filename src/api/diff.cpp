#include "ridgeline/diff.h"

#include "api/traces.h"
#include "base/lists.h"
#include "diff/comparison.h"
#include "ridgeline/error.h"

namespace ridgeline {

Diff diff(const std::string& before, const std::string& after, const Options& options) {
  if (options.step_ms) throw Error("one step time cannot stand for two traces. Leave it out.");
  Comparison comparison(analysis_options(options));
  std::vector<Warning> skipped;
  for (const std::string& path : {before, after}) {
    Lead lead = lead_timeline({path}, options);
    comparison.add(lead.timeline);
    append(skipped, std::move(lead.skipped));
  }
  Diff result = comparison.finish();
  append(result.warnings, std::move(skipped));
  return result;
}

}  // namespace ridgeline
