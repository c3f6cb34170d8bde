#include "ui/render/simulation.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "ui/render/memory.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace {

std::string describe_largest_batch(const Simulation& simulation) {
  if (!simulation.largest_batch) return "";
  if (*simulation.largest_batch == 0) return " No batch is small enough.";
  return fmt::format(" The batch is {}, and the largest that fits is about {}.",
                     format_count(*simulation.batch), format_count(*simulation.largest_batch));
}

}  // namespace

void write_simulation(Screen& screen, const Report& report) {
  const Simulation& simulation = *report.simulation;
  screen.paragraph(fmt::format("It {} on {}{}: the peak is {}, and there is room for {}.{}",
                               simulation.fits ? "fits" : "would run out of memory",
                               simulation.gpus > 1 ? format_count(simulation.gpus) + " x " : "",
                               report.gpu, format_mib(report.memory.peak_mib.value_or(0)),
                               format_mib(simulation.room_mib), describe_largest_batch(simulation)),
                   Screen::Tone::kStrong);
  if (!simulation.fits) {
    write_remedies(screen, simulation.remedies, "These are modelled. --apply checks one.");
    screen.gap();
  }
  const StepSummary& step = report.step;
  screen.paragraph(
      fmt::format("{} step would take about {} {}. {}", simulation.fits ? "A" : "With room, a",
                  format_ms(step.real_ms), describe_range(step.real_ms, step.real_ms_range),
                  describe_bound(report.verdict)),
      Screen::Tone::kStrong);
  if (simulation.cost_per_million_steps)
    screen.paragraph(fmt::format("A million steps would cost {}.",
                                 format_figure(*simulation.cost_per_million_steps)));
}

std::string render_simulations(std::span<const Report> reports, ScreenStyle style) {
  const bool has_cost = any_in(reports, [](const Report& report) {
    return report.simulation->cost_per_million_steps.has_value();
  });
  std::vector<Screen::Cells> rows;
  for (const Report& report : reports) {
    const Simulation& simulation = *report.simulation;
    const StepSummary& step = report.step;
    rows.push_back({report.gpu, format_ms(step.real_ms),
                    describe_range(step.real_ms, step.real_ms_range), report.verdict.bound,
                    format_mib(report.memory.peak_mib.value_or(0)), simulation.fits ? "yes" : "no",
                    simulation.largest_batch ? format_count(*simulation.largest_batch) : "",
                    report.combination ? format_ms(report.combination->step_ms) : ""});
    if (has_cost)
      rows.back().push_back(simulation.cost_per_million_steps
                                ? format_figure(*simulation.cost_per_million_steps)
                                : "");
  }
  std::vector<Screen::Heading> headings{{"GPU", Fit::kLeft},
                                        {"Step", Fit::kRight},
                                        {"", Fit::kLeft},
                                        {"Limit", Fit::kLeft},
                                        {"Peak", Fit::kRight},
                                        {"Fits", Fit::kLeft},
                                        {"Largest batch", Fit::kRight},
                                        {"With fixes", Fit::kRight}};
  if (has_cost) headings.push_back({"Cost of 1M", Fit::kRight});
  Screen screen(style);
  screen.table(headings, std::move(rows));
  screen.gap();
  screen.paragraph(fmt::format("`ridgeline report {}` says more of the first.{}", reports[0].path,
                               has_cost ? "" : " For costs, give --price GPU=X for an hour."),
                   Screen::Tone::kQuiet);
  return std::move(screen).finish();
}

}  // namespace ridgeline
