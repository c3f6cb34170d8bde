#include "ui/cli/simulate.h"

#include <algorithm>

#include "base/lists.h"
#include "base/text.h"
#include "frontends/script/simulate.h"
#include "machine/hardware/catalogue.h"
#include "predict/prices.h"
#include "ridgeline/error.h"
#include "search/fit/fit_search.h"
#include "ui/cli/commands.h"
#include "ui/cli/console.h"
#include "ui/render/simulation.h"

namespace ridgeline::cli {
namespace {

void check_simulation(const RunFlags& flags) {
  const RunSettings& settings = flags.settings;
  if (flags.counters || settings.records_tensors || settings.records_graphs ||
      settings.recorder != "auto")
    throw Error("--counters, --tensors, --graphs and --recorder need a real GPU. Leave them out.");
  if (flags.simulate.size() > 1 && !flags.html.empty())
    throw Error("a page shows one GPU. Leave out --html, and give it to `report` afterwards.");
  std::vector<std::string> names;
  for (const std::string& name : flags.simulate) {
    const Gpu gpu = find_gpu(name);
    check_simulable(gpu);
    if (std::ranges::count(names, gpu.name) > 0)
      throw Error("--simulate names " + gpu.name + " twice.");
    names.push_back(gpu.name);
  }
  const Prices checked(flags.prices);
}

void compare(std::vector<Report> reports, bool json) {
  std::ranges::stable_sort(reports, {}, [](const Report& one) {
    return std::tuple(one.simulation->fits == false, !one.simulation->fits.has_value(),
                      one.step.real_ms);
  });
  std::vector<std::string> texts;
  for (const Report& one : json ? reports : std::vector<Report>()) texts.push_back(to_json(one));
  print(stdout,
        json ? "[" + join(texts, ",") + "]\n" : render_simulations(reports, style_for(stdout)));
  print(stderr, render_warnings(reports[0].warnings, style_for(stderr)));
}

}  // namespace

Exit simulate_and_report(const RunFlags& flags, const std::string& folder,
                         const Isolation& isolation) {
  check_simulation(flags);
  say(isolation.description());
  // Each further start would write the job's files again.
  const SearchByProbes search =
      flags.quick || !isolation.is_in_force() ? SearchByProbes() : search_for_fit;
  std::vector<Report> reports;
  Exit exit;
  for (const std::string& name : flags.simulate) {
    const RunResult result =
        simulate(flags.settings, flags.scan, find_gpu(name), folder, isolation, search);
    if (result.exit.signal != 0) return result.exit;
    if (result.recordings.empty()) {
      // A job that fails has said why.
      say(result.exit.code != 0
              ? "nothing was simulated."
              : "nothing was simulated. The job must be a PyTorch one that takes steps on the GPU, "
                "and Python must not run with -I, -E or -S.");
      return {.code = result.exit.code == 0 ? 1 : result.exit.code};
    }
    if (exit.code == 0) exit = result.exit;
    const Options options{.gpu = name, .prices = flags.prices};
    if (flags.simulate.size() > 1) {
      reports.push_back(report(result.recordings, options));
      continue;
    }
    if (!flags.json) print(stdout, "\n");
    run_report({{{flags.json, flags.html}, result.recordings, options}});
  }
  if (!reports.empty()) compare(std::move(reports), flags.json);
  return exit;
}

}  // namespace ridgeline::cli
