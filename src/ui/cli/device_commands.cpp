#include "ui/cli/device_commands.h"

#include <fmt/core.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "base/io/output_check.h"
#include "base/io/output_file.h"
#include "capture/record/metrics_server.h"
#include "ridgeline/error.h"
#include "search/tune/runner.h"
#include "ui/cli/console.h"
#include "ui/render/live.h"
#include "ui/render/recipes.h"

namespace ridgeline::cli {
namespace {

class Watch {
 public:
  Readings read() {
    Readings readings;
    first_energy_j_.resize(nvml_.devices().size());
    for (const Nvml::Device& device : nvml_.devices()) {
      GpuSample sample = nvml_.sample(device);
      std::optional<double>& first_j = first_energy_j_[readings.size()];
      if (!first_j) first_j = sample.energy_j;
      if (sample.energy_j) *sample.energy_j -= *first_j;
      readings.push_back({device, sample});
    }
    return readings;
  }

 private:
  Nvml nvml_;
  std::vector<std::optional<double>> first_energy_j_;
};

}  // namespace

void run_probe(const ProbeFlags& flags) {
  const std::string path =
      flags.output.empty() ? fmt::format("gpu{}.toml", flags.device) : flags.output;
  if (flags.output.empty() && std::filesystem::exists(path)) {
    throw Error(path + ": it exists. Give --output, with this name to replace it, or another.");
  }
  check_output(path, OutputKind::kProbedGpu);
  const ProbeReadings readings = ridgeline::run_probe(flags.device);
  const ProbedGpu probed = describe_probed(readings);
  std::FILE* screen = is_stdout(path) ? stderr : stdout;
  print(screen, render_probe(probed, readings, style_for(screen)));
  write_file(path, to_toml(probed.gpu, readings));
  if (!is_stdout(path)) say(fmt::format("saved {0}. Use it with --gpu {0}", path));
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
  const bool runs = flags.all || !flags.names.empty();
  if (flags.once && !runs) throw Error("--once needs recipes to launch. Name some, or give --all.");
  if (runs) time_recipes(chosen, flags.device, flags.once);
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
