#include "ui/render/simulation.h"

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "ui/render/memory.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace {

std::string describe_peak_phase(const Simulation& simulation) {
  const std::string& phase = simulation.peak_phase;
  const std::string line = simulation.peak_source.empty() ? "" : " at " + simulation.peak_source;
  return phase == "longest-batch"    ? ", with the longest batch"
         : phase == "longest-answer" ? ", with the longest answer"
         : phase == "evaluation"     ? ", in the evaluation" + line
         : phase == "saving"         ? ", after the steps" + line
         : phase == "loading"        ? ", while it loads" + line
                                     : "";
}

std::string describe_fit(const Report& report) {
  const Simulation& simulation = *report.simulation;
  const double peak_mib = report.memory.peak_mib.value_or(0);
  const std::string gpus =
      (simulation.gpus > 1 ? format_count(simulation.gpus) + " x " : "") + report.gpu;
  if (!simulation.fits.has_value())
    return fmt::format(
        "The simulation cannot tell whether it fits on {}: the peak is at least {}, and there is "
        "room for {}.",
        gpus, format_mib(peak_mib), format_mib(simulation.room_mib));
  const std::string verdict = fmt::format(
      "It {} on {}, as simulated", *simulation.fits ? "fits" : "would run out of memory", gpus);
  if (simulation.peak_phase == "growth" && !*simulation.fits && !simulation.run_steps)
    return fmt::format("{}, where there is room for {}.", verdict, format_mib(simulation.room_mib));
  return fmt::format("{}: the peak is {}{}{}, and there is room for {}.{}", verdict,
                     simulation.unseen.empty() ? "" : "at least ", format_mib(peak_mib),
                     describe_peak_phase(simulation), format_mib(simulation.room_mib),
                     simulation.stranded_mib > 0 ? fmt::format(" But fragmentation wastes {}.",
                                                               format_mib(simulation.stranded_mib))
                                                 : "");
}

std::string describe_growth(const MemoryGrowth& growth) {
  return fmt::format(
      "Its memory grows by {} per iteration of a loop, at {}, which fills the GPU at iteration {}. "
      "{}",
      format_mib(growth.step_mib), growth.source, format_count(growth.full_at_step.value_or(0)),
      growth.keeps_graphs
          ? "Each result keeps its autograd graph: run that loop under torch.no_grad()."
          : "Move what it keeps to the host, or keep less.");
}

std::string describe_largest_batch(const Simulation& simulation) {
  if (!simulation.largest_batch) return "";
  const std::string given =
      fmt::format("The batch is {}, set by {}.", format_count(simulation.batch.value_or(0)),
                  simulation.batch_setting);
  if (*simulation.largest_batch == 0) return given + " Not even a batch of 1 fits.";
  return fmt::format("{} The largest that {} is {}, with a peak of {}.", given,
                     simulation.may_fit_more ? "could be tried fits, and" : "fits",
                     format_count(*simulation.largest_batch),
                     format_mib(simulation.largest_batch_peak_mib.value_or(0)));
}

std::string describe_rate(const Simulation& simulation) {
  const auto rounded = [](double rate) {
    return rate < 1000 ? format_figure(rate) : format_count(std::round(rate / 10) * 10);
  };
  return simulation.tokens_per_s    ? rounded(*simulation.tokens_per_s) + " tokens"
         : simulation.samples_per_s ? rounded(*simulation.samples_per_s) + " samples"
                                    : "";
}

std::string format_hours(double hours) {
  return hours >= 1        ? format_figure(hours) + " hours"
         : hours * 60 >= 1 ? format_figure(hours * 60) + " minutes"
                           : format_figure(hours * 3600) + " seconds";
}

std::string describe_run(const Simulation& simulation) {
  std::vector<std::string> sentences;
  if (const std::string rate = describe_rate(simulation); !rate.empty())
    sentences.push_back(fmt::format("{} would do about {} a second.",
                                    simulation.fits.value_or(false) ? "It" : "With room, it",
                                    rate));
  if (simulation.run_steps)
    sentences.push_back(
        fmt::format("Its {} would take {}{}.", format_count(*simulation.run_steps, "step"),
                    format_hours(simulation.run_hours.value_or(0)),
                    simulation.run_cost ? ", and cost " + format_cost(*simulation.run_cost) : ""));
  else if (simulation.cost_per_million_steps)
    sentences.push_back(fmt::format("A million steps would cost {}.",
                                    format_cost(*simulation.cost_per_million_steps)));
  return join(sentences, " ");
}

template <typename Format>
std::string shown(const std::optional<double>& figure, Format format) {
  return figure ? format(*figure) : "";
}

}  // namespace

void write_simulation(Screen& screen, const Report& report) {
  const Simulation& simulation = *report.simulation;
  screen.paragraph(describe_fit(report), Screen::Tone::kStrong);
  if (!simulation.unseen.empty()) screen.paragraph(simulation.unseen);
  if (simulation.growth) screen.paragraph(describe_growth(*simulation.growth));
  if (simulation.largest_batch) screen.paragraph(describe_largest_batch(simulation));
  const bool has_advice = simulation.growth && simulation.remedies.empty();
  if (simulation.fits == false && simulation.is_searched && !has_advice) {
    write_remedies(screen, simulation.remedies, "The job was simulated with each.");
    screen.gap();
  }
  if (const std::string run = describe_run(simulation); !run.empty())
    screen.paragraph(run, Screen::Tone::kStrong);
  const StepSummary& step = report.step;
  screen.paragraph(fmt::format("A step would take about {} {}. {}", format_ms(step.real_ms),
                               describe_range(step.real_ms, step.real_ms_range),
                               describe_bound(report.verdict)));
}

std::string render_simulations(std::span<const Report> reports, ScreenStyle style) {
  const auto any_has = [&](std::optional<double> Simulation::*figure) {
    return any_in(reports,
                  [&](const Report& one) { return (*one.simulation.*figure).has_value(); });
  };
  const bool has_run = any_has(&Simulation::run_steps);
  const auto cost = has_run ? &Simulation::run_cost : &Simulation::cost_per_million_steps;
  std::vector<Screen::Cells> rows;
  for (const Report& report : reports) {
    const Simulation& simulation = *report.simulation;
    const StepSummary& step = report.step;
    rows.push_back({report.gpu,
                    !simulation.fits.has_value() ? "unknown"
                    : *simulation.fits           ? "yes"
                                                 : "no",
                    format_mib(report.memory.peak_mib.value_or(0)),
                    shown(simulation.largest_batch, [](double n) { return format_count(n); }),
                    describe_rate(simulation), shown(simulation.run_hours, format_hours),
                    shown(simulation.*cost, format_cost), format_ms(step.real_ms),
                    describe_range(step.real_ms, step.real_ms_range)});
  }
  Screen screen(style);
  screen.paragraph("Simulated with no GPU.", Screen::Tone::kQuiet);
  screen.table({{"GPU", Fit::kLeft},
                {"Fits", Fit::kLeft},
                {"Peak", Fit::kRight},
                {any_has(&Simulation::largest_batch) ? "Largest batch" : "", Fit::kRight},
                {"A second", Fit::kRight},
                {has_run ? "The run" : "", Fit::kRight},
                {!any_has(cost) ? ""
                 : has_run      ? "Cost"
                                : "Cost of 1M",
                 Fit::kRight},
                {"Step", Fit::kRight},
                {"", Fit::kLeft}},
               std::move(rows));
  screen.gap();
  if (const std::string& unseen = reports[0].simulation->unseen; !unseen.empty())
    screen.paragraph(unseen);
  if (const std::optional<MemoryGrowth>& growth = reports[0].simulation->growth)
    screen.paragraph(describe_growth(*growth));
  screen.paragraph(
      fmt::format("`ridgeline report {}` says more of the first.{}", reports[0].path,
                  any_has(cost) ? "" : " For costs, give --price GPU=X in dollars per hour."),
      Screen::Tone::kQuiet);
  return std::move(screen).finish();
}

}  // namespace ridgeline
