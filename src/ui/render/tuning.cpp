#include "ui/render/tuning.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"
#include "search/tune/tuning_fields.h"
#include "ui/render/json.h"
#include "ui/render/patch.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace {

using Tone = Screen::Tone;

std::string list_of(const std::vector<std::string>& apply) {
  return apply.empty() ? "untouched" : join(apply, ", ");
}

std::string describe_outcome(const Trial& trial) {
  std::string text = trial.outcome == Trial::Outcome::kUntouched ? "" : name_of(trial.outcome);
  std::replace(text.begin(), text.end(), '-', ' ');
  return text;
}

void write_throughput(Screen& screen, const Trial& first, const Trial& best) {
  const auto write = [&](std::optional<double> Trial::*rate, const char* unit) {
    if (!(first.*rate) || !(best.*rate)) return;
    std::string text =
        fmt::format("That is {} {} per second instead of {}.", format_figure(*(best.*rate)), unit,
                    format_figure(*(first.*rate)));
    if (first.ttft_ms && best.ttft_ms)
      text += fmt::format(" The time to the first token (TTFT) is {} instead of {}.",
                          format_ms(*best.ttft_ms), format_ms(*first.ttft_ms));
    screen.paragraph(text);
  };
  write(&Trial::tokens_per_s, "tokens");
  write(&Trial::items_per_s, "items");
}

void write_answer(Screen& screen, const Tuning& tuning) {
  const Trial& first = tuning.trials.front();
  const Trial& best = tuning.trials[tuning.best];
  const std::string trials = format_count(static_cast<double>(tuning.trials.size()), "trial");
  if (tuning.best == 0) {
    screen.paragraph(
        fmt::format("No fix helped, in {}. A step takes {}.", trials, format_ms(*first.step_ms)),
        Tone::kStrong);
  } else {
    screen.paragraph(
        fmt::format("{}x faster ({}-{}), in {}: a step takes {} instead of {}, with {}.",
                    format_figure(tuning.speedup()), format_figure(tuning.speedup_range.low),
                    format_figure(tuning.speedup_range.high), trials, format_ms(*best.step_ms),
                    format_ms(*first.step_ms), list_of(best.apply)),
        Tone::kStrong);
    write_throughput(screen, first, best);
    std::vector<std::string> checks;
    for (const NumericsCheck& check : best.checks)
      checks.push_back(fmt::format("{} {:.2f}% ({} allowed)", name_of(check.quantity),
                                   100 * check.difference, format_percent(check.tolerance)));
    screen.paragraph("Differences from the baseline in the first steps:  " + join(checks, ", ") +
                     ".");
    if (const std::optional<double> steps = tuning.steps_to_repay();
        steps && tuning.start_up_s >= 0.5)
      screen.paragraph(fmt::format("It takes {} s longer to start, and wins that back in {}.",
                                   format_figure(tuning.start_up_s), format_count(*steps, "step")));
  }
  if (tuning.pause_step) {
    screen.paragraph(
        fmt::format("After step {:.0f} the job has a long pause, such as the end of an epoch. "
                    "These figures leave that out.",
                    *tuning.pause_step));
  }
  if (tuning.ended == Tuning::End::kDone) return;
  screen.paragraph(tuning.ended == Tuning::End::kInterrupted
                       ? "The search was interrupted."
                       : fmt::format("There was more to try: raise --{}.", name_of(tuning.ended)),
                   Tone::kWarning);
}

void write_shares(Screen& screen, const Tuning& tuning) {
  if (tuning.shares.size() < 2) return;
  std::vector<Screen::Cells> rows;
  for (const FixShare& fix : tuning.shares) {
    rows.push_back({fix.id, fix.share ? format_percent(*fix.share) : "",
                    fix.without_ms ? format_ms(*fix.without_ms) : "",
                    fix.is_measured  ? "measured"
                    : fix.without_ms ? "predicted"
                                     : "not known: raise --trials or --budget"});
  }
  screen.table(
      {{"Fix", Fit::kLeft}, {"Share", Fit::kRight}, {"Without it", Fit::kRight}, {"", Fit::kLeft}},
      rows);
  screen.gap();
}

void write_mixed(Screen& screen, const Tuning& tuning) {
  if (tuning.precision != PrecisionLevel::kExact) return;
  const std::optional<MixedForecast>& mixed = tuning.mixed;
  std::string text = "The job's precision was kept. ";
  if (!mixed) {
    text += "--mixed also tries tf32, amp and bf16, whose gain this recording cannot predict.";
  } else if (mixed->apply.empty()) {
    text += "--mixed is predicted to add nothing.";
  } else {
    text += fmt::format("--mixed would add {}, for a predicted step of {} {}: {} than this.",
                        join(mixed->apply, ", "), format_ms(mixed->step_ms),
                        describe_range(mixed->step_ms, mixed->step_ms_range),
                        describe_change(*tuning.trials[tuning.best].step_ms, mixed->step_ms));
  }
  screen.paragraph(text);
}

void write_trials(Screen& screen, const Tuning& tuning) {
  const bool has_energy = tuning.trials.front().energy_j.has_value();
  std::vector<Screen::Cells> rows;
  for (const Trial& trial : tuning.trials) {
    const std::optional<Forecast>& forecast = trial.predicted;
    rows.push_back({std::to_string(rows.size() + 1),
                    forecast ? format_ms(forecast->step_ms) + " " +
                                   describe_range(forecast->step_ms, forecast->step_ms_range)
                             : "",
                    trial.step_ms ? format_ms(*trial.step_ms) : "",
                    trial.timings_ms.empty() ? "" : std::to_string(trial.timings_ms.size()),
                    trial.energy_j ? format_figure(*trial.energy_j) + " J" : "",
                    describe_outcome(trial), list_of(trial.apply)});
  }
  screen.table({{"Trial", Fit::kRight},
                {"Predicted", Fit::kRight},
                {"Measured", Fit::kRight},
                {"Starts", Fit::kRight},
                {has_energy ? "Energy" : "", Fit::kRight},
                {"Result", Fit::kLeft},
                {"Fixes", Fit::kWrap}},
               rows);
}

void write_syncs(Screen& screen, const Tuning& tuning) {
  if (tuning.syncs.empty()) return;
  const double step_ms = tuning.trials[tuning.best].step_ms.value_or(0);
  const std::string gain =
      !tuning.without_syncs_ms ? ""
      : *tuning.without_syncs_ms > 0.98 * step_ms
          ? " That would gain little."
          : " Without them a step would take about " + format_ms(*tuning.without_syncs_ms) + ".";
  screen.paragraph("These lines sync with the GPU. Only editing them can remove the wait." + gain);
  constexpr size_t kMaxShown = 8;
  const size_t shown = std::min(kMaxShown, tuning.syncs.size());
  for (size_t i = 0; i < shown; ++i) screen.code("  " + tuning.syncs[i]);
  if (shown < tuning.syncs.size())
    screen.code(fmt::format("  and {} more, in tune.json", tuning.syncs.size() - shown));
}

}  // namespace

std::string describe_trial_start(size_t trials_before, const std::vector<std::string>& apply) {
  return fmt::format("trial {}: {}", trials_before + 1, list_of(apply));
}

std::string describe_trial_end(const Tuning& so_far) {
  const Trial& trial = so_far.trials.back();
  std::vector<std::string> parts{trial.step_ms ? format_ms(*trial.step_ms) + " per step" : "",
                                 describe_outcome(trial), trial.detail};
  std::erase(parts, "");
  return "  " + join(parts, "; ");
}

std::string render_tuning(const Tuning& tuning, ScreenStyle style, std::string_view job) {
  Screen screen(style);
  if (tuning.patch) {
    write_patch(screen, *tuning.patch);
    if (!tuning.patch->edits.empty()) return std::move(screen).finish();
    screen.gap();
  }
  write_answer(screen, tuning);
  write_mixed(screen, tuning);
  screen.gap();
  write_shares(screen, tuning);
  write_trials(screen, tuning);
  screen.gap();
  for (const FixNote& fix : tuning.refused)
    screen.paragraph(fmt::format("Not {}: {}{}.", fix.id, fix.text,
                                 fix.place.empty() ? "" : " (" + fix.place + ")"),
                     Tone::kQuiet, 2);
  screen.gap();
  write_syncs(screen, tuning);
  if (const std::optional<std::string> command = tuning.run_command(job)) {
    std::vector<Advice> lines;
    for (const FixNote& fix : tuning.lines)
      lines.push_back({.id = fix.id, .how = fix.text, .place = fix.place});
    write_how(screen, lines);
    screen.gap();
    screen.paragraph("Or, with no change to the script", Tone::kQuiet);
    screen.code(*command);
  }
  return std::move(screen).finish();
}

std::string to_json(const Tuning& tuning) { return json_of(tuning); }

}  // namespace ridgeline
