#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "render/predictions.h"
#include "render/ranks.h"
#include "render/terminal.h"

namespace ridgeline {
namespace {

using Fit = Screen::Fit;
using Tone = Screen::Tone;

std::string describe_gain(const StepPrediction& before, const StepPrediction& after) {
  return describe_change(before.step_ms / before.batches, after.step_ms / after.batches);
}

std::vector<Screen::Heading> step_headings(std::string_view first, std::string_view last,
                                           bool has_cost) {
  return {{first, Fit::kLeft},    {"Step", Fit::kRight},
          {"Watts", Fit::kRight}, {"Joules", Fit::kRight},
          {"MHz", Fit::kRight},   {has_cost ? "Cost of 1M" : "", Fit::kRight},
          {last, Fit::kWrap}};
}

Screen::Cells running_costs(const StepPrediction& step) {
  const std::string cost =
      step.cost_per_million_steps ? format_figure(*step.cost_per_million_steps) : "";
  if (!step.power) return {"", "", "", cost};
  return {format_count(step.power->power_w), format_figure(step.power->energy_j),
          format_count(step.power->sm_mhz.value_or(0)), cost};
}

void write_cache(Screen& screen, const WhatIf& whatif) {
  if (!whatif.cache_before || !whatif.cache_after) return;
  const auto describe = [](const CacheUse& use) {
    return fmt::format("{} hits, {} of HBM traffic, {} of stalls", format_percent(use.hit_fraction),
                       format_bytes(use.hbm_bytes), format_ms(use.stall_ms));
  };
  screen.paragraph(fmt::format("Cache: {}; before, {}.", describe(*whatif.cache_after),
                               describe(*whatif.cache_before)),
                   Tone::kPlain, 2);
}

void write_variants(Screen& screen, const WhatIf& whatif) {
  std::vector<Screen::Cells> rows;
  for (const Variant& variant : whatif.variants) {
    rows.push_back(
        {variant.name, format_ms(variant.step.step_ms) + " " +
                           describe_range(variant.step.step_ms, variant.step.step_ms_range)});
    append(rows.back(), running_costs(variant.step));
    rows.back().push_back(!variant.obstacle.empty()
                              ? variant.obstacle
                              : describe_gain(whatif.before, variant.step) +
                                    (variant.efficiency
                                         ? "; " + format_percent(*variant.efficiency) + " efficient"
                                         : "") +
                                    (variant.is_chosen ? "; chosen" : "") +
                                    (variant.basis == "validated" ? "; validated" : ""));
  }
  screen.gap();
  screen.table(step_headings("", "",
                             any_in(whatif.variants,
                                    [](const Variant& one) {
                                      return one.step.cost_per_million_steps.has_value();
                                    })),
               rows);
}

}  // namespace

std::string render_whatif(const WhatIf& whatif, ScreenStyle style) {
  Screen screen(style);
  const StepPrediction& after = whatif.after;
  std::vector<std::string> changes;
  if (whatif.batch_scale != 1)
    changes.push_back(fmt::format("{:g}x the batch", whatif.batch_scale));
  for (const FixAdvice& fix : whatif.applied) changes.push_back(marked_id(fix));
  append(changes, whatif.hardware);
  std::string answer = fmt::format(
      "{} a step takes {} {}", changes.empty() ? "With no change" : "With " + join(changes, ", "),
      format_ms(after.step_ms), describe_range(after.step_ms, after.step_ms_range));
  if (!changes.empty()) {
    answer += fmt::format(", from {}: {}{}", format_ms(whatif.before.step_ms),
                          describe_gain(whatif.before, after),
                          after.batches != whatif.before.batches ? " for each sample" : "");
  }
  screen.paragraph(answer + ".", Tone::kStrong);
  screen.paragraph(describe_bound(after.verdict) + " " + after.verdict.reason);
  write_numerics_key(screen, whatif.applied);
  write_declined(screen, whatif.declined);

  screen.gap();
  std::vector<Screen::Cells> rows;
  for (const auto& [label, step] : {std::pair{"before", &whatif.before}, {"after", &after}}) {
    if (!rows.empty() && changes.empty()) break;
    rows.push_back({label, format_ms(step->step_ms)});
    append(rows.back(), running_costs(*step));
    rows.back().push_back(describe_time(step->time));
  }
  screen.table(step_headings("", "Time",
                             whatif.before.cost_per_million_steps || after.cost_per_million_steps),
               rows);
  write_cache(screen, whatif);
  write_variants(screen, whatif);
  write_ranks(screen, whatif);
  write_how(screen, whatif.applied);

  screen.gap();
  screen.paragraph(whatif.basis == "validated"
                       ? "Assumptions (such predictions are validated against measurements)"
                       : "Assumptions (modelled: not validated against measurements)",
                   Tone::kQuiet);
  for (const std::string& assumption : whatif.assumptions)
    screen.paragraph("- " + assumption, Tone::kPlain, 2);
  if (const auto& check = whatif.replay_check) {
    screen.gap();
    screen.paragraph(
        fmt::format("Replayed as recorded, the trace spans {}; it did span {}. Unexplained stalls, "
                    "kept as they were: {}.",
                    format_ms(check->replayed_span_ms), format_ms(check->recorded_span_ms),
                    format_ms(check->unexplained_ms)));
  }
  return std::move(screen).finish();
}

}  // namespace ridgeline
