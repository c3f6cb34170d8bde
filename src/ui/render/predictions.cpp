#include "ui/render/predictions.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

namespace ridgeline {
namespace {

using Tone = Screen::Tone;

void write_modelled(Screen& screen, const std::vector<Advice>& fixes) {
  std::vector<std::string> ids;
  for (const Advice& fix : fixes) {
    if (fix.basis != "validated") ids.push_back(fix.id);
  }
  if (ids.empty()) return;
  screen.paragraph(
      "Modelled only, not yet measured on such a job and GPU: " + join(ids, ", ") + ".",
      Tone::kQuiet);
}

}  // namespace

std::string marked_id(const Advice& fix) {
  return fix.id + (fix.numerics == "lossy" ? " **" : fix.numerics == "rounding" ? " *" : "");
}

void write_numerics_key(Screen& screen, const std::vector<Advice>& fixes) {
  const auto has = [&](std::string_view numerics) {
    return any_in(fixes, [&](const Advice& fix) { return fix.numerics == numerics; });
  };
  std::vector<std::string> parts;
  if (has("rounding")) parts.emplace_back("* changes numerics");
  if (has("lossy")) parts.emplace_back("** can lose accuracy");
  if (!parts.empty()) screen.paragraph(join(parts, "   "), Tone::kQuiet);
}

void write_declined(Screen& screen, const std::vector<DeclinedFix>& declined) {
  std::map<std::pair<bool, std::string>, std::vector<std::string>> ids;
  for (const DeclinedFix& fix : declined) ids[{!fix.is_blocked, fix.reason}].push_back(fix.id);
  for (const auto& [why, list] : ids) {
    screen.paragraph(fmt::format("{} {}: {}.", why.first ? "No prediction for" : "Blocked:",
                                 join(list, ", "), why.second),
                     Tone::kPlain, 2);
  }
}

void write_how(Screen& screen, const std::vector<Advice>& fixes) {
  if (fixes.empty()) return;
  screen.gap();
  screen.paragraph("What to change", Tone::kQuiet);
  size_t width = 0;
  for (const Advice& fix : fixes) width = std::max(width, fix.id.size());
  for (const Advice& fix : fixes) {
    std::string label = fix.id;
    if (!fix.place.empty())
      screen.code(fmt::format("{:{}}  # {}", std::exchange(label, ""), width, fix.place));
    for (const std::string_view line : split(fix.how, '\n'))
      screen.code(fmt::format("{:{}}  {}", std::exchange(label, ""), width, line));
    if (!fix.applier_declines.empty())
      screen.code(
          fmt::format("{:{}}  # --apply would decline: {}", "", width, fix.applier_declines));
  }
}

std::string describe_range(double ms, Range range) {
  const double unit = ms >= 10'000 ? 1e3 : ms < 0.1 ? 1e-3 : 1;
  return fmt::format("({}-{})", format_figure(range.low / unit), format_figure(range.high / unit));
}

std::string describe_change(double before_ms, double after_ms) {
  const double ratio = share(before_ms, after_ms);
  if (ratio == 0 || std::abs(ratio - 1) < 0.005) return "no change";
  return ratio > 1 ? format_figure(ratio) + "x faster" : format_figure(1 / ratio) + "x slower";
}

std::string format_small(double value) {
  return value > 0 && value < 1
             ? fmt::format("{:.{}f}", value, 2 - static_cast<int>(std::floor(std::log10(value))))
             : format_figure(value);
}

std::string format_cost(double dollars) {
  return "$" +
         (dollars >= 1 && dollars < 100 ? fmt::format("{:.2f}", dollars) : format_small(dollars));
}

std::string describe_bound(const Verdict& verdict) {
  return verdict.bound == "unknown" ? "The trace does not show what limits it."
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
  std::vector<Advice> shown;
  for (const RankedFix& fix : report.fixes) {
    rows.push_back({marked_id(fix), format_ms(fix.step_ms),
                    describe_range(fix.step_ms, fix.step_ms_range), fix.evidence});
    shown.push_back(fix);
  }
  const std::optional<Combination>& best = report.combination;
  std::vector<std::string> together;
  for (const Advice& fix : best ? best->fixes : std::vector<Advice>()) {
    together.push_back(marked_id(fix));
    if (!any_in(shown, [&](const Advice& other) { return other.id == fix.id; }))
      shown.push_back(fix);
  }
  if (together.size() > 1) {
    rows.push_back(
        {"together", format_ms(best->step_ms), describe_range(best->step_ms, best->step_ms_range),
         describe_change(report.step.real_ms, best->step_ms) + ": " + join(together, ", ")});
  }
  screen.table(
      {{"Fix", Fit::kLeft}, {"New step", Fit::kRight}, {"Range", Fit::kLeft}, {"Why", Fit::kWrap}},
      rows);
  write_numerics_key(screen, shown);
  write_modelled(screen, shown);
  screen.gap();
  std::vector<std::string> tempting;
  for (const RankedFix& fix : report.not_worth_it) {
    // One that changes nothing, or would only do harm, tempts nobody unless it is well known.
    if (!fix.is_well_known && fix.step_ms > 0.995 * report.step.real_ms) continue;
    tempting.push_back(
        fmt::format("{} ({})", fix.id, describe_change(report.step.real_ms, fix.step_ms)));
  }
  if (!tempting.empty())
    screen.paragraph("Not worth it alone: " + join(tempting, ", ") + ".", Tone::kPlain, 2);
  write_declined(screen, report.declined);
  write_how(screen, shown);
}

}  // namespace ridgeline
