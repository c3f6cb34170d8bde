#include "ridgeline/whatif.h"

#include "api/traces.h"
#include "io/files.h"
#include "io/output_file.h"
#include "ranks/joint_whatif.h"
#include "report/analyse.h"
#include "report/what_if.h"
#include "ridgeline/error.h"

namespace ridgeline {

WhatIf whatif(const std::vector<std::string>& paths, const Changes& changes,
              const Options& options) {
  const std::vector<FixChoice> fixes = choose_fixes(changes.apply);
  if (!(changes.batch_scale >= 1e-4 && changes.batch_scale <= 1e5)) {
    throw Error("the batch scale must be a positive number, up to 100,000, such as 2 or 0.5.");
  }
  if (!(changes.context_scale >= 1e-4 && changes.context_scale <= 1e5))
    throw Error("the context scale must be a positive number, up to 100,000, such as 4.");
  if (!changes.trace_out.empty())
    refuse_to_overwrite(changes.trace_out, inputs_of(paths, options, changes));
  const AnalysisOptions analysis = analysis_options(options);

  JointWhatIf joint(fixes, changes, analysis);
  const bool joins = joint.is_needed() && expand_folders(paths).size() > 1;
  const auto [lead, skipped] = lead_timeline(paths, options, [&](const Timeline& rank) {
    if (joins) joint.add(rank);
  });
  WhatIf result = predict(lead, fixes, changes, analysis);
  joint.correct(result);
  result.warnings.insert(result.warnings.begin(), skipped.begin(), skipped.end());
  return result;
}

}  // namespace ridgeline
