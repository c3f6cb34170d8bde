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

End wait_for(Child& job, const std::string& spool, const Launch& launch) {
  while (true) {
    const std::optional<Exit> exit = job.wait_briefly();
    if (job.was_interrupted()) return End::kInterrupted;
    if (exit) return exit->code == 0 ? End::kTooShort : End::kCrashed;
    if (launch.is_done(spool)) return End::kTimed;
    if (std::chrono::steady_clock::now() > launch.deadline) return End::kOutOfTime;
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
  const std::string name = !request.name.empty()  ? request.name
                           : request.is_control() ? fmt::format("control{}", ++controls_run_)
                                                  : fmt::format("trial{}", ++trials_run_);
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
  return launch({.name = name,
                 .version = request.version,
                 .apply = request.apply,
                 .variables = {{"RIDGELINE_TRIAL", "1"},
                               {"RIDGELINE_UNTOUCHED", untouched_.path()},
                               {"RIDGELINE_NUDGE", request.nudges_weights ? "1" : ""},
                               {"RIDGELINE_MIN_STEPS", fmt::format("{:.0f}", request.min_steps)},
                               {"RIDGELINE_PAUSE_STEP", fmt::format("{:.0f}", pause_step_)},
                               {"RIDGELINE_TIMED_S", fmt::format("{}", request.timed_s)},
                               {"TEARDOWN_CUPTI", "0"}},
                 .deadline = deadline,
                 .is_done = is_recorded,
                 .collect =
                     [&](const std::string& spool, TrialRun& run) {
                       collect(spool, folder_ + "/" + name, run);
                       // A job too short for the whole plan may have been timed. So may one whose
                       // profile did not end.
                       const bool is_timed =
                           run.end == End::kTooShort
                               ? run.notes.step_ms.has_value()
                               : run.end != End::kInterrupted && run.notes.is_fully_timed;
                       if (is_timed) run.end = End::kTimed;
                     },
                 .keeps_files_of_stepless_job = request.apply.empty() && request.name.empty()});
}

TrialRun TrialRunner::launch(const Launch& launch) {
  TrialRun run{.log = fmt::format("{}/{}.log", folder_, launch.name)};
  const Scratch scratch(Scratch::Removal::kEvenIfKilled);
  const std::string spool = scratch.folder("spool");
  Variables variables = install_hooks(scratch, launch.apply.words());
  variables.insert(launch.variables.begin(), launch.variables.end());
  variables.insert(
      {{"PYTHONHASHSEED", "0"}, {"PYTHONUNBUFFERED", "1"}, {"WANDB_MODE", "disabled"}});
  {
    Child job(command_for(launch.version, settings_.command, isolation_), variables, signals_,
              {run.log, &isolation_, {scratch.path(), untouched_.path()}});
    run.end = wait_for(job, spool, launch);
    if (run.end == End::kTooShort && launch.keeps_files_of_stepless_job &&
        stems_in(spool, ".trial").empty())
      run.kept_files = job.keep_files(folder_);
  }
  was_interrupted_ |= run.end == End::kInterrupted;
  launch.collect(spool, run);
  if (run.end == End::kCrashed) run.error = telling_line(run.log);
  if (isolation_.may_explain(run.error))
    run.error += " (its isolation may be the cause: try another way with --isolate)";
  hide_secrets(secrets_, run);
  return run;
}

std::optional<std::string> TrialRunner::run_tool(const std::vector<std::string>& command,
                                                 const std::string& folder) {
  const Scratch scratch;
  const std::string log = scratch.path() + "/log";
  Child tool(command, {}, signals_, {log, &isolation_, {folder}});
  std::optional<Exit> exit;
  while (!exit && !was_interrupted_) {
    exit = tool.wait_briefly();
    was_interrupted_ |= tool.was_interrupted();
  }
  if (was_interrupted_) return "interrupted";
  return exit->code == 0 ? std::nullopt : std::optional(telling_line(log));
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
