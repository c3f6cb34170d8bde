#include "render/predictions.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "render/terminal.h"

namespace ridgeline {
namespace {

using Fit = Screen::Fit;
using Tone = Screen::Tone;

std::string marked_id(const FixAdvice& fix) {
  return fix.id + (fix.numerics == "lossy" ? " **" : fix.numerics == "rounding" ? " *" : "");
}

void write_numerics_key(Screen& screen, const std::vector<FixAdvice>& fixes) {
  const auto has = [&](std::string_view numerics) {
    return any_in(fixes, [&](const FixAdvice& fix) { return fix.numerics == numerics; });
  };
  std::vector<std::string> parts;
  if (has("rounding")) parts.emplace_back("* changes numerics");
  if (has("lossy")) parts.emplace_back("** can lose accuracy");
  if (!parts.empty()) screen.paragraph(join(parts, "   "), Tone::kQuiet);
}

/// One line for each reason, since many fixes often share one.
void write_declined(Screen& screen, const std::vector<DeclinedFix>& declined) {
  std::map<std::pair<bool, std::string>, std::vector<std::string>> ids;
  for (const DeclinedFix& fix : declined) ids[{!fix.is_blocked, fix.reason}].push_back(fix.id);
  for (const auto& [why, list] : ids) {
    screen.paragraph(fmt::format("{} {}: {}.", why.first ? "No prediction for" : "Blocked:",
                                 join(list, ", "), why.second),
                     Tone::kPlain, 2);
  }
}

}  // namespace

void write_how(Screen& screen, const std::vector<FixAdvice>& fixes) {
  if (fixes.empty()) return;
  screen.gap();
  screen.paragraph("What to change", Tone::kQuiet);
  size_t width = 0;
  for (const FixAdvice& fix : fixes) width = std::max(width, fix.id.size());
  for (const FixAdvice& fix : fixes) {
    std::string label = fix.id;
    for (const std::string_view line : split(fix.how, '\n'))
      screen.code(fmt::format("{:{}}  {}", std::exchange(label, ""), width, line));
  }
}

std::string describe_range(double ms, Range range) {
  const double unit = ms >= 10'000 ? 1e3 : ms < 0.1 ? 1e-3 : 1;
  return fmt::format("({}-{})", format_figure(range.low / unit), format_figure(range.high / unit));
}

std::string describe_change(double before_ms, double after_ms) {
  const double ratio = share(before_ms, after_ms);
  if (ratio == 0 || std::abs(ratio - 1) < 0.005) return "no change";
  if (ratio > 1.25) return format_figure(ratio) + "x faster";
  if (ratio < 0.5) return format_figure(1 / ratio) + "x slower";
  return format_percent(std::abs(1 / ratio - 1)) + (ratio > 1 ? " shorter" : " slower");
}

std::string describe_bound(const Verdict& verdict) {
  return verdict.bound == "unknown" ? "Its limit is unknown."
                                    : "It is " + verdict.bound + "-bound.";
}

std::string describe_time(const TimeSplit& time) {
  std::vector<std::string> parts;
  const auto add = [&](std::string_view what, double ms) {
    if (ms > 0) parts.push_back(fmt::format("{} {}", what, format_percent(ms / time.total_ms())));
  };
  add("compute", time.compute_ms);
  add("memory", time.memory_ms);
  add("other kernels", time.other_kernels_ms);
  add("communication", time.communication_ms);
  add("copies", time.transfer_ms);
  add("idle", time.idle_ms);
  return join(parts, ", ");
}

void write_fixes(Screen& screen, const Report& report) {
  std::vector<Screen::Cells> rows;
  std::vector<FixAdvice> shown;
  for (const RankedFix& fix : report.fixes) {
    rows.push_back({marked_id(fix), format_ms(fix.step_ms),
                    describe_range(fix.step_ms, fix.step_ms_range), fix.evidence});
    shown.push_back(fix);
  }
  const std::optional<Combination>& best = report.combination;
  std::vector<std::string> together;
  for (const FixAdvice& fix : best ? best->fixes : std::vector<FixAdvice>()) {
    together.push_back(marked_id(fix));
    if (!any_in(shown, [&](const FixAdvice& other) { return other.id == fix.id; }))
      shown.push_back(fix);
  }
  if (together.size() > 1) {
    rows.push_back(
        {"together", format_ms(best->step_ms), describe_range(best->step_ms, best->step_ms_range),
         describe_change(report.step.real_ms, best->step_ms) + ": " + join(together, ", ")});
  }
  screen.table({{"Fix", Fit::kLeft}, {"After", Fit::kRight}, {"", Fit::kLeft}, {"Why", Fit::kWrap}},
               rows);
  write_numerics_key(screen, shown);
  if (!rows.empty() && report.basis != "validated") {
    screen.paragraph("These are modelled: predictions have been validated only on H100 and H200.",
                     Tone::kQuiet);
  }

  screen.gap();
  std::vector<std::string> tempting;
  for (const RankedFix& fix : report.not_worth_it) {
    // One that changes nothing, or would only do harm, tempts nobody unless it is well known.
    const bool is_famous = is_one_of(
        fix.id, {"amp", "tf32", "compile", "cuda-graphs", "fp8", "sparse-2-4", "workers"});
    if (!is_famous && fix.step_ms > 0.995 * report.step.real_ms) continue;
    tempting.push_back(
        fmt::format("{} ({})", fix.id, describe_change(report.step.real_ms, fix.step_ms)));
  }
  if (!tempting.empty())
    screen.paragraph("Not worth it alone: " + join(tempting, ", ") + ".", Tone::kPlain, 2);
  write_declined(screen, report.declined);
  write_how(screen, shown);
}

namespace {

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
    rows.back().push_back(
        !variant.obstacle.empty()
            ? variant.obstacle
            : describe_change(whatif.before.step_ms, variant.step.step_ms / whatif.batch_scale) +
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
    answer +=
        fmt::format(", from {}: {}{}", format_ms(whatif.before.step_ms),
                    describe_change(whatif.before.step_ms, after.step_ms / whatif.batch_scale),
                    whatif.batch_scale != 1 ? " for each sample" : "");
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
