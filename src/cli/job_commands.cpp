#include "cli/job_commands.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <csignal>

#include "base/lists.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "io/output_file.h"
#include "record/counters.h"
#include "render/tuning.h"
#include "tune/applicable.h"
#include "tune/search.h"

namespace ridgeline::cli {
namespace {

/// So that a shell, or a scheduler, sees what it would have seen without us.
void die_of(int signal) {
  constexpr rlimit kNoCore{};
  setrlimit(RLIMIT_CORE, &kNoCore);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

int run_run(RunFlags flags) {
  flags.settings.say = say;
  flags.settings.apply = applicable_choices(flags.settings.apply);
  RunResult result = run_and_record(flags.settings);
  try {
    if (result.recordings.empty()) {
      say("nothing was recorded. A PyTorch job needs about 20 steps of an optimiser or a model; "
          "for any other loop, "
          "try --recorder cupti. Python must not run with -I, -E or -S.");
    } else {
      if (flags.counters && result.exit.signal == 0)
        append(result.recordings, collect_counters(flags.settings, result.recordings.front()));
      if (!flags.json) print(stdout, "\n");
      run_report({{{flags.json, flags.html}, result.recordings}});
    }
  } catch (const std::exception& error) {
    say(error.what());
  }
  if (result.exit.signal != 0) die_of(result.exit.signal);
  return result.exit.code;
}

void run_tune(const TuneFlags& flags) {
  Tuning tuning;
  {
    TrialRunner runner(flags.settings);
    say(fmt::format(
        "the job will be started up to {} times, and stopped after a few seconds of steps. "
        "Checkpoints are not saved, and files that exist are not changed; anything else that it "
        "does, "
        "such as uploading, will happen each time. Its output goes to {}/.",
        flags.settings.most_trials, runner.folder()));
    tuning = search(
        flags.settings,
        [&](const std::vector<std::string>& apply) {
          say(describe_trial_start(runner.trials_run(), apply));
          return runner.run(apply);
        },
        [&](const Tuning& so_far) {
          say(describe_trial_end(so_far));
          write_file(runner.folder() + "/tune.json", to_json(so_far));
        });
    write_file(runner.folder() + "/tune.json", to_json(tuning));
  }
  print(stdout, flags.json ? to_json(tuning) : render_tuning(tuning, style_for(stdout)));
  if (tuning.ended == "interrupted") die_of(SIGINT);
}

}  // namespace ridgeline::cli
