#include "search/tune/runner.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/io/output_file.h"
#include "base/text.h"
#include "capture/record/job_setup.h"
#include "capture/record/spool.h"
#include "ridgeline/error.h"
#include "search/tune/applicable.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;
using End = TrialRun::End;

std::set<std::string> stems_in(const std::string& spool, std::string_view suffix) {
  std::set<std::string> stems;
  for (fs::path path : fs::directory_iterator(spool)) {
    if (path.extension() == suffix) stems.insert(path.replace_extension().string());
  }
  return stems;
}

bool is_recorded(const std::string& spool) {
  const std::vector<Spooled> spooled = list_spooled(spool);
  return !spooled.empty() && spooled.size() >= stems_in(spool, ".trial").size() &&
         std::all_of(spooled.begin(), spooled.end(),
                     [](const Spooled& one) { return one.is_complete; });
}

/// The last line that names an exception, other than a launcher's report of one; or else the last.
std::string telling_line(const std::string& log) {
  constexpr size_t kMax = 300;
  std::ifstream file(log);
  std::string last;
  std::string telling;
  for (std::string line; std::getline(file, line);) {
    if (trimmed(line).empty() || line.starts_with("ridgeline:")) continue;
    last = trimmed(line).substr(0, kMax);
    if (contains_any(last, {"Error: ", "Exception: ", "Failed: "}) &&
        !contains(last, "ChildFailed"))
      telling = last;
  }
  return telling.empty() ? last : telling;
}

/// A job often prints its arguments.
void hide_in_log(const Secrets& secrets, const std::string& log) {
  std::ostringstream written;
  written << std::ifstream(log).rdbuf();
  if (const std::string hidden = secrets.known_hidden_in(written.str()); hidden != written.view())
    write_file(log, hidden);
}

/// These quote the job's errors and its source.
void hide_in_notes(const Secrets& secrets, TrialNotes& notes) {
  for (std::vector<FixNote>* fixes : {&notes.declined, &notes.failed}) {
    for (FixNote& fix : *fixes) fix.text = secrets.hidden_in(fix.text);
  }
  for (std::string& line : notes.syncs) line = secrets.known_hidden_in(line);
}

}  // namespace

TrialRunner::TrialRunner(const TuneSettings& settings, std::string folder,
                         const Isolation& isolation)
    : settings_(settings),
      isolation_(isolation),
      secrets_(settings.command),
      folder_(std::move(folder)) {
  applicable_choices(settings.skip);
  try {
    sampler_.emplace();
  } catch (const Error& error) {
    if (settings.goal == "energy")
      throw Error(fmt::format("energy cannot be measured: {}", error.what()));
  }
}

TrialRun TrialRunner::run(const TrialRequest& request) {
  const std::string name = request.is_control()
                               ? fmt::format("{}/control{}", folder_, ++controls_run_)
                               : fmt::format("{}/trial{}", folder_, ++trials_run_);
  const Clock::time_point began = Clock::now();
  TrialRun run{.log = name + ".log"};
  const Scratch scratch(Scratch::Removal::kEvenIfKilled);
  const std::string spool = scratch.folder("spool");
  Variables variables = install_hooks(scratch, request.apply);
  variables.insert({{"RIDGELINE_TRIAL", "1"},
                    {"RIDGELINE_UNTOUCHED", untouched_.path()},
                    {"RIDGELINE_NUDGE", request.nudges_weights ? "1" : ""},
                    {"RIDGELINE_MIN_STEPS", fmt::format("{:.0f}", request.min_steps)},
                    {"PYTHONHASHSEED", "0"},
                    {"PYTHONUNBUFFERED", "1"},
                    {"TEARDOWN_CUPTI", "0"},
                    {"WANDB_MODE", "disabled"}});
  {
    Child job(settings_.command, variables, signals_,
              {run.log, &isolation_, {scratch.path(), untouched_.path()}});
    run.end = wait_for(job, spool);
  }
  collect(spool, name, run);
  hide_in_log(secrets_, run.log);
  hide_in_notes(secrets_, run.notes);
  run.seconds = std::chrono::duration<double>(Clock::now() - began).count();
  // A job too short for the whole plan may have been timed. So may one that the profiler crashed.
  const bool is_timed = run.end == End::kTooShort
                            ? run.notes.step_ms.has_value()
                            : run.end == End::kCrashed && run.notes.is_fully_timed;
  if (is_timed) run.end = End::kTimed;
  if (run.end == End::kCrashed) run.error = secrets_.hidden_in(telling_line(run.log));
  if (isolation_.may_explain(run.error))
    run.error += " (its isolation may be the cause: try another way with --isolate)";
  return run;
}

End TrialRunner::wait_for(Child& job, const std::string& spool) const {
  while (true) {
    const std::optional<Exit> exit = job.wait_briefly();
    if (job.was_interrupted()) return End::kInterrupted;
    if (exit) return exit->code == 0 ? End::kTooShort : End::kCrashed;
    if (is_recorded(spool)) return End::kTimed;
    if (std::chrono::duration<double>(Clock::now() - start_).count() > settings_.budget_s)
      return End::kOutOfTime;
  }
}

void TrialRunner::collect(const std::string& spool, const std::string& name, TrialRun& run) const {
  std::set<std::string> stems = stems_in(spool, ".trial");
  if (stems.empty()) stems = stems_in(spool, ".ledger");
  std::string lead;
  for (const std::string& stem : stems) {
    TrialNotes notes = read_trial_notes(stem);
    const auto claim = [](const TrialNotes& of) { return std::pair(-of.rank, of.applied.size()); };
    if (!lead.empty() && claim(notes) <= claim(run.notes)) continue;
    run.notes = std::move(notes);
    lead = stem;
  }
  if (lead.empty() || !fs::exists(lead + ".facts")) return;
  run.recording = name + ".json.gz";
  const Spooled spooled = read_spooled(lead);
  run.power_w =
      write_recording(spooled, samples_of(spooled, sampler_ ? &*sampler_ : nullptr), run.recording)
          .power_w;
}

}  // namespace ridgeline
