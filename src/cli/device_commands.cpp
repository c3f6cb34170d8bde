#include "cli/device_commands.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "base/lists.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "formats/output_file.h"
#include "record/counters.h"
#include "record/metrics_server.h"
#include "render/live.h"
#include "render/recipes.h"
#include "render/tuning.h"
#include "tune/applicable.h"
#include "tune/runner.h"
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

class Watch {
 public:
  Readings read() {
    Readings readings;
    first_energy_j_.resize(nvml_.cards().size());
    for (const Nvml::Card& card : nvml_.cards()) {
      GpuSample sample = nvml_.sample(card);
      std::optional<double>& first_j = first_energy_j_[readings.size()];
      if (!first_j) first_j = sample.energy_j;
      if (sample.energy_j) *sample.energy_j -= *first_j;
      readings.push_back({card, sample});
    }
    return readings;
  }

 private:
  Nvml nvml_;
  std::vector<std::optional<double>> first_energy_j_;
};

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

void run_probe(const ProbeFlags& flags) {
  const std::string path =
      flags.output.empty() ? fmt::format("gpu{}.toml", flags.device) : flags.output;
  if (flags.output.empty() && std::filesystem::exists(path)) {
    throw Error(path + ": it exists. Give --output, with this name to replace it, or another.");
  }
  const ProbeReadings readings = ridgeline::run_probe(flags.device);
  const ProbedGpu probed = describe_probed(readings);
  print(stdout, render_probe(probed, readings, style_for(stdout)));
  write_file(path, to_toml(probed.gpu, readings));
  say(fmt::format("saved {0}. Use it with --gpu {0}", path));
}

void run_recipes(const RecipeFlags& flags) {
  std::vector<Recipe> chosen = flags.names.empty() ? all_recipes() : std::vector<Recipe>();
  for (const std::string& name : flags.names) chosen.push_back(find_recipe(name));
  if (flags.source) {
    if (flags.names.empty())
      throw Error("name a recipe, as in: ridgeline recipes coalescing --source");
    for (const Recipe& recipe : chosen) print(stdout, with_headers(recipe));
    return;
  }
  if (flags.all || !flags.names.empty()) time_recipes(chosen, flags.device, flags.once);
  print(stdout, flags.json ? to_json(chosen) : render_recipes(chosen, style_for(stdout)));
  for (const Recipe& recipe : chosen) {
    if (!recipe.error.empty())
      throw Error(fmt::format("the recipe {} failed: {}.", recipe.name, recipe.error));
  }
}

void run_watch(const WatchFlags& flags) {
  Watch watch;
  const auto goes_on = [&](int done) { return flags.count == 0 || done < flags.count; };
  if (!flags.prometheus.empty()) {
    const MetricsServer server(flags.prometheus);
    watch.read();
    say("serving " + server.url());
    for (int done = 0; goes_on(done); ++done)
      server.answer_one([&] { return prometheus_metrics(watch.read()); });
    return;
  }
  if (flags.csv) print(stdout, csv_heading());
  for (int done = 0; goes_on(done); ++done) {
    if (done > 0) std::this_thread::sleep_for(std::chrono::duration<double>(flags.interval_s));
    const Readings readings = watch.read();
    if (!flags.csv && done > 0 && is_capable_terminal(stdout))
      print(stdout, fmt::format("\x1b[{}A\x1b[J", readings.size() + 1));
    print(stdout, flags.csv ? csv_rows(readings) : render_readings(readings, style_for(stdout)));
  }
}

}  // namespace ridgeline::cli
