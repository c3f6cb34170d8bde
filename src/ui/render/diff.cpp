#include "ui/render/diff.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "report/results/unsound_diff.h"
#include "ui/render/markdown.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace {

using Rows = std::vector<Screen::Cells>;
constexpr size_t kMaxCausesShown = 12;

std::string headline(const Diff& diff) {
  const std::string times =
      format_ms(diff.after.step_ms) + " instead of " + format_ms(diff.before.step_ms);
  if (why_unsound(diff) != nullptr)
    return fmt::format(
        "The runs cannot be compared, because one is incomplete. In what was recorded, a step "
        "takes {}.",
        times);
  if (diff.is_significant)
    return fmt::format("A step takes {}: {}.", times,
                       describe_change(diff.before.step_ms, diff.after.step_ms));
  return fmt::format("No change beyond the noise of {}: a step takes {}.",
                     format_percent(diff.noise_fraction), times);
}

Rows summary_rows(const Diff& diff, bool with_energy) {
  Rows rows;
  const auto add = [&](const char* label, auto describe) {
    rows.push_back({label, describe(diff.before), describe(diff.after)});
  };
  add("Step", [](const DiffSide& side) {
    return format_ms(side.step_ms) + " " +
           (side.is_measured ? "(measured)" : describe_range(side.step_ms, side.step_ms_range));
  });
  add("Bound", [](const DiffSide& side) { return side.verdict.bound; });
  add("Kernels", [](const DiffSide& side) { return format_count(side.kernels); });
  if (with_energy && diff.before.energy_j && diff.after.energy_j)
    add("Energy", [](const DiffSide& side) { return format_figure(*side.energy_j) + " J"; });
  if (diff.before.peak_mib && diff.after.peak_mib)
    add("Memory", [](const DiffSide& side) { return format_count(*side.peak_mib) + " MiB"; });
  return rows;
}

const std::vector<Cause>& causes_by(const Diff& diff, std::string_view by) {
  return by == "module"   ? diff.modules
         : by == "source" ? diff.sources
         : by == "phase"  ? diff.phases
                          : diff.causes;
}

Rows cause_rows(const std::vector<Cause>& causes, std::string (*shown)(std::string_view)) {
  Rows rows;
  for (const Cause& cause : causes) {
    if (rows.size() == kMaxCausesShown) break;
    const double change_ms = cause.after_ms - cause.before_ms;
    rows.push_back({(change_ms > 0 ? "+" : "-") + format_ms(std::abs(change_ms)),
                    format_ms(cause.before_ms), format_ms(cause.after_ms),
                    (cause.kind == "idle" ? "GPU idle: " : "") + shown(cause.name)});
  }
  return rows;
}

std::string markdown_table(std::string_view heading, const Rows& rows) {
  if (rows.empty()) return "";
  std::string text = fmt::format("\n{}\n", heading);
  for (const Screen::Cells& row : rows) {
    for (const std::string& cell : row) text += "| " + cell + " ";
    text += "|\n";
  }
  return text;
}

}  // namespace

std::string render_diff(const Diff& diff, ScreenStyle style, std::string_view by) {
  Screen screen(style);
  screen.paragraph(headline(diff), Screen::Tone::kStrong);
  screen.gap();
  screen.table({{"", Fit::kLeft}, {"Before", Fit::kLeft}, {"After", Fit::kLeft}},
               summary_rows(diff, style.details));
  if ((by == "module" || by == "source") && causes_by(diff, by).empty()) {
    screen.gap();
    screen.paragraph(fmt::format("No {}'s kernel time changed enough to matter, or none is known.",
                                 by == "module" ? "module" : "line"));
  }
  for (const auto& [title, causes] :
       {std::pair{"Cause", &causes_by(diff, by)}, {"Class of kernel", &diff.classes}}) {
    screen.gap();
    screen.table({{"Change", Fit::kRight},
                  {"Before", Fit::kRight},
                  {"After", Fit::kRight},
                  {title, Fit::kWrap}},
                 cause_rows(*causes, defused));
  }
  return std::move(screen).finish();
}

std::string to_markdown(const Diff& diff, std::string_view by, bool with_energy) {
  return "**" + headline(diff) + "**\n" +
         markdown_table("| | Before | After |\n|---|--:|--:|", summary_rows(diff, with_energy)) +
         markdown_table("| Change | Before | After | Cause |\n|--:|--:|--:|---|",
                        cause_rows(causes_by(diff, by), markdown_name));
}

}  // namespace ridgeline
