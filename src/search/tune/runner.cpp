#include "search/tune/runner.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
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
void hide_secrets(const Secrets& secrets, TrialRun& run) {
  std::ostringstream written;
  written << std::ifstream(run.log).rdbuf();
  if (const std::string hidden = secrets.hidden_in(written.str()); hidden != written.view())
    write_file(run.log, hidden);
  // These quote the job's errors and its source.
  run.error = secrets.hidden_in(run.error);
  for (FixEvent& event : run.notes.events) {
    if (event.outcome != FixEvent::Outcome::kApplied) event.text = secrets.hidden_in(event.text);
  }
  for (std::string& line : run.notes.syncs) line = secrets.hidden_in(line);
}

End wait_for(Child& job, const std::string& spool, std::chrono::steady_clock::time_point deadline) {
  while (true) {
    const std::optional<Exit> exit = job.wait_briefly();
    if (job.was_interrupted()) return End::kInterrupted;
    if (exit) return exit->code == 0 ? End::kTooShort : End::kCrashed;
    if (is_recorded(spool)) return End::kTimed;
    if (std::chrono::steady_clock::now() > deadline) return End::kOutOfTime;
  }
}

}  // namespace

bool TrialRun::ran_out_of_memory() const {
  return end == End::kCrashed && contains_any(lower_case(error), {"out of memory", "memoryerror"});
}

TrialRunner::TrialRunner(const TuneSettings& settings, std::string folder,
                         const Isolation& isolation)
    : settings_(settings),
      isolation_(isolation),
      secrets_(settings.command, environ),
      folder_(std::move(folder)) {
  choose_fixes(applicable_choices(settings.skip));  // so that a wrong name is refused at once
  try {
    sampler_.emplace();
  } catch (const Error& error) {
    if (settings.goal == Goal::kEnergy)
      throw Error(fmt::format("energy cannot be measured: {}", error.what()));
  }
}

TrialRun TrialRunner::run(const TrialRequest& request) {
  const std::string name = request.is_control()
                               ? fmt::format("{}/control{}", folder_, ++controls_run_)
                               : fmt::format("{}/trial{}", folder_, ++trials_run_);
  const Clock::time_point began = Clock::now();
  const Clock::time_point deadline =
      began + std::chrono::milliseconds(std::llround(1e3 * request.max_s));
  TrialRun run = start(request, name, deadline);
  if (run.notes.pause_step > 0 && pause_step_ == 0) {
    pause_step_ = run.notes.pause_step;
    // The profile comes last, so the pause has kept it from being made.
    if (request.apply.empty() && run.recording.empty()) {
      TrialRun shorter = start(request, name, deadline);
      if (shorter.end == End::kTimed || shorter.end == End::kInterrupted) run = std::move(shorter);
      run.notes.pause_step = pause_step_;
    }
  }
  run.seconds = std::chrono::duration<double>(Clock::now() - began).count();
  return run;
}

TrialRun TrialRunner::start(const TrialRequest& request, const std::string& name,
                            Clock::time_point deadline) {
  TrialRun run{.log = name + ".log"};
  const Scratch scratch(Scratch::Removal::kEvenIfKilled);
  const std::string spool = scratch.folder("spool");
  Variables variables = install_hooks(scratch, request.apply.words());
  variables.insert({{"RIDGELINE_TRIAL", "1"},
                    {"RIDGELINE_UNTOUCHED", untouched_.path()},
                    {"RIDGELINE_NUDGE", request.nudges_weights ? "1" : ""},
                    {"RIDGELINE_MIN_STEPS", fmt::format("{:.0f}", request.min_steps)},
                    {"RIDGELINE_PAUSE_STEP", fmt::format("{:.0f}", pause_step_)},
                    {"PYTHONHASHSEED", "0"},
                    {"PYTHONUNBUFFERED", "1"},
                    {"TEARDOWN_CUPTI", "0"},
                    {"WANDB_MODE", "disabled"}});
  {
    Child job(settings_.command, variables, signals_,
              {run.log, &isolation_, {scratch.path(), untouched_.path()}});
    run.end = wait_for(job, spool, deadline);
    if (run.end == End::kTooShort && request.apply.empty() && stems_in(spool, ".trial").empty())
      run.kept_files = job.keep_files(folder_);
  }
  collect(spool, name, run);
  // A job too short for the whole plan may have been timed. So may one whose profile did not end.
  const bool is_timed = run.end == End::kTooShort
                            ? run.notes.step_ms.has_value()
                            : run.end != End::kInterrupted && run.notes.is_fully_timed;
  if (is_timed) run.end = End::kTimed;
  if (run.end == End::kCrashed) run.error = telling_line(run.log);
  if (isolation_.may_explain(run.error))
    run.error += " (its isolation may be the cause: try another way with --isolate)";
  hide_secrets(secrets_, run);
  return run;
}

void TrialRunner::collect(const std::string& spool, const std::string& name, TrialRun& run) const {
  std::set<std::string> stems = stems_in(spool, ".trial");
  if (stems.empty()) stems = stems_in(spool, ".ledger");
  std::string lead;
  for (const std::string& stem : stems) {
    TrialNotes notes = read_trial_notes(stem);
    const auto claim = [](const TrialNotes& of) {
      return std::pair(-of.rank, of.applied().size());
    };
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
