#include "ridgeline/whatif.h"

#include "base/io/files.h"
#include "base/io/output_check.h"
#include "base/text.h"
#include "report/analyse.h"
#include "report/ranks/joint_whatif.h"
#include "report/what_if.h"
#include "ridgeline/error.h"
#include "ui/api/traces.h"

namespace ridgeline {
namespace {

bool changes_one_rank(const Changes& changes) {
  return !changes.slow_rank.empty() || changes.cure_rank;
}

void check_changes(const Changes& changes) {
  if (!(changes.batch_scale >= 1e-4 && changes.batch_scale <= 1e5)) {
    throw Error("the batch scale must be a positive number, up to 100,000, such as 2 or 0.5.");
  }
  if (!(changes.context_scale >= 1e-4 && changes.context_scale <= 1e5))
    throw Error("the context scale must be a positive number, up to 100,000, such as 4.");
  if (!(changes.max_slowdown >= 0)) throw Error("the slowdown must be a share, such as 0.05.");
  if (changes.max_slowdown != Changes().max_slowdown &&
      is_one_of(split(changes.sweep, '=')[0], {"", "batch"}))
    throw Error(
        "--max-slowdown is for a --sweep of the clock, the power limit or a field of the GPU. Give "
        "one, or leave it out.");
  // Each of these is of the leading rank alone.
  if (changes_one_rank(changes) && (changes.on == "all" || changes.levers || changes.gpus ||
                                    !changes.sweep.empty() || !changes.trace_out.empty()))
    throw Error(
        "--slow-rank and --cure-rank do not go with --on all, --levers, --gpus, --sweep or "
        "--trace-out. Ask for each by itself.");
}

}  // namespace

WhatIf whatif(const std::vector<std::string>& paths, const Changes& changes,
              const Options& options) {
  const std::vector<FixChoice> fixes = choose_fixes(changes.apply);
  check_changes(changes);
  if (!changes.trace_out.empty())
    check_output(changes.trace_out, OutputKind::kPrediction, inputs_of(paths, options, changes));
  AnalysisOptions analysis = analysis_options(options);

  JointWhatIf joint(fixes, changes, analysis);
  const bool joins = joint.is_needed() && expand_folders(paths).size() > 1;
  const auto [lead, skipped, ranks] = lead_timeline(paths, options, [&](const Timeline& rank) {
    if (joins) joint.add(rank);
  });
  if (lead.defects.is_cut_short() && lead.defects[Defect::kEventLimit].count == 0)
    throw Error(lead.path +
                ": it is cut short, so its steps may lack kernels, and a prediction would be "
                "wrong. Copy or record it again.");
  analysis.ranks_given = ranks;
  WhatIf result = predict(lead, fixes, changes, analysis);
  joint.correct(result, ranks);
  if (changes_one_rank(changes) && result.ranks.empty())
    throw Error(
        "these ranks have no collectives, so none waits for another. Leave out --slow-rank and "
        "--cure-rank.");
  result.warnings.insert(result.warnings.begin(), skipped.begin(), skipped.end());
  return result;
}

}  // namespace ridgeline
