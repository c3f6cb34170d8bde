#include "ridgeline/diff.h"

#include <filesystem>

#include "base/lists.h"
#include "report/diff/comparison.h"
#include "report/diff/damage.h"
#include "ridgeline/error.h"
#include "ui/api/diff_runs.h"
#include "ui/api/traces.h"

namespace ridgeline {

Diff diff(const std::string& before, const std::string& after, const Options& options) {
  return diff_runs({before}, after, options);
}

Diff diff_runs(const std::vector<std::string>& baselines, const std::string& after,
               const Options& options) {
  if (baselines.empty()) throw Error("there is no run to compare with. Give at least one.");
  if (options.step_ms) throw Error("one step time cannot apply to two traces. Leave it out.");
  Comparison comparison(analysis_options(options));
  std::vector<Note> notes;
  const auto note = [&](std::optional<Note> warning) {
    if (warning) notes.push_back(std::move(*warning));
  };
  std::vector<std::string> paths{baselines[0]};
  // A pattern that names the baselines may well take in BEFORE or AFTER too.
  for (const std::string& path : std::span(baselines).subspan(1)) {
    const auto is_same = [&](const std::string& other) {
      std::error_code absent;
      return std::filesystem::equivalent(path, other, absent);
    };
    if (is_same(after) || any_in(paths, is_same))
      notes.push_back({"skipped-file", 1, "Skipped the baseline " + path + ": it is given twice."});
    else
      paths.push_back(path);
  }
  paths.push_back(after);
  for (const std::string& path : paths) {
    Lead lead =
        lead_timeline({path}, options, [&](const Timeline& rank) { note(damage_in(rank)); });
    comparison.add(lead.timeline);
    for (const Note& skipped : lead.skipped) note(lost_rank(skipped, lead.timeline.path));
    append(notes, std::move(lead.skipped));
  }
  Diff result = std::move(comparison).finish();
  append(result.warnings, std::move(notes));
  return result;
}

}  // namespace ridgeline
