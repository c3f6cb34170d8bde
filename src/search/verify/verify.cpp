#include "search/verify/verify.h"

#include <filesystem>

#include "base/text.h"
#include "ridgeline/error.h"
#include "search/verify/changed_places.h"
#include "search/verify/revision.h"

namespace ridgeline {
namespace {

/// Or else the edit would be held against itself.
void refuse_new_script(const Revision& revision, const std::vector<std::string>& command) {
  const std::filesystem::path root = revision.version.root;
  std::error_code absent;
  for (const std::string& file : revision.untracked_files) {
    for (const std::string& word : command) {
      if (std::filesystem::equivalent(root / file, word, absent)) {
        throw Error(
            file +
            ": git does not track it, so it has no base. Commit it as it was before the edit.");
      }
    }
  }
}

std::vector<std::string> native_among(std::vector<std::string> files) {
  std::erase_if(files, [](const std::filesystem::path& file) {
    return !is_one_of(file.extension().string(),
                      {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs"});
  });
  return files;
}

std::string why_untimed(const TrialRun& run) {
  if (run.end == TrialRun::End::kCrashed) return "the job failed as it was timed: " + run.error;
  return run.end == TrialRun::End::kTooShort
             ? "the job is too short, and timing needs about 30 steps"
             : "the timing was cut short";
}

}  // namespace

Verification verify(const std::string& base, const std::vector<std::string>& command,
                    const VerifySettings& settings, TrialRunner& runner, const ReportOn& report_on,
                    const Say& say) {
  const Scratch scratch(Scratch::Removal::kEvenIfKilled);
  const Revision revision = read_revision(base, runner, scratch);
  if (revision.changed_files.empty()) refuse_new_script(revision, command);
  Referee referee(runner, settings, revision.version, say);
  Referee::Finding finding = referee.check({});
  Verification result{.base = revision.commit,
                      .changed_files = revision.changed_files,
                      .untracked_files = revision.untracked_files,
                      .native_files = native_among(revision.changed_files),
                      .lines_not_run = std::move(finding.lines_not_run),
                      .agreement = std::move(finding.agreement)};
  if (!result.agreement.is_same() || settings.timed_s == 0) return result;

  Referee::Timed before{revision.version, "base"};
  Referee::Timed after{{}, "edit"};
  result.speed = referee.race(before, after);
  if (!result.speed) {
    const bool is_base_timed = before.last.end == TrialRun::End::kTimed;
    result.why_untimed = why_untimed(is_base_timed ? after.last : before.last);
    // A timing may go further than the check did.
    if (is_base_timed && after.last.end == TrialRun::End::kCrashed) {
      result.agreement.outcome = Agreement::Outcome::kDifferent;
      result.agreement.reason = "the edit fails: " + after.last.error;
    }
  } else if (revision.changed_files.empty()) {
    Range& range = result.speed->speedup_range;  // whatever it shows is noise
    range = {std::min(range.low, 1.0), std::max(range.high, 1.0)};
  } else if (!before.last.recording.empty() && !after.last.recording.empty()) {
    find_changed_places(report_on(before.last.recording), report_on(after.last.recording),
                        revision.version, result);
    if (!result.speed->is_faster() && !result.speed->is_slower()) result.host_lines.clear();
  }
  return result;
}

}  // namespace ridgeline
