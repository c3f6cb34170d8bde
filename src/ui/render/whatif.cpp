#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "ui/render/memory.h"
#include "ui/render/predictions.h"
#include "ui/render/ranks.h"
#include "ui/render/terminal.h"

namespace ridgeline {
namespace {

using Tone = Screen::Tone;

std::string describe_gain(const Outcome& before, const Outcome& after) {
  return describe_change(before.step_ms / before.batches, after.step_ms / after.batches);
}

/// A row for each step, with only the columns that some step has a figure for.
class StepTable {
 public:
  explicit StepTable(Screen& screen) : screen_(screen) {}

  void add(std::string name, std::string time, const Outcome& step, std::string note) {
    const std::optional<Power> power = screen_.shows_details() ? step.power : std::nullopt;
    std::optional<double> cost = step.cost_per_million_steps;
    if (cost && step.tokens_per_s) {
      cost = share(*cost, *step.tokens_per_s * step.step_ms / 1e3);
      cost_title_ = "Cost of 1M tokens";
    }
    rows_.push_back({std::move(name), std::move(time),
                     step.tokens_per_s ? format_count(*step.tokens_per_s) : "",
                     step.peak_mib ? format_mib(*step.peak_mib) : "",
                     power ? format_count(power->power_w) : "",
                     power ? format_figure(power->energy_j) : "", cost ? format_cost(*cost) : "",
                     std::move(note)});
  }

  void write(std::string_view last) && {
    std::vector<Screen::Heading> headings{{"", Fit::kLeft}};
    for (const char* title : {"Step", "Tokens/s", "Peak memory", "Watts", "Joules", cost_title_}) {
      const size_t column = headings.size();
      if (any_in(rows_, [&](const Screen::Cells& row) { return !row[column].empty(); })) {
        headings.push_back({title, Fit::kRight});
        continue;
      }
      for (Screen::Cells& row : rows_) row.erase(row.begin() + static_cast<std::ptrdiff_t>(column));
    }
    headings.push_back({last, Fit::kWrap});
    screen_.gap();
    screen_.table(headings, std::move(rows_));
  }

 private:
  Screen& screen_;
  std::vector<Screen::Cells> rows_;
  const char* cost_title_ = "Cost of 1M steps";
};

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
  StepTable table(screen);
  for (const Variant& variant : whatif.variants) {
    const Outcome& step = variant.step;
    std::vector<std::string> notes{describe_gain(whatif.before, step)};
    if (variant.efficiency) notes.push_back(format_percent(*variant.efficiency) + " efficient");
    if (variant.is_chosen)
      notes.emplace_back(whatif.largest_batch_scale ? "the largest that fits" : "least energy");
    if (variant.basis == "validated" && whatif.basis != "validated")
      notes.emplace_back("validated");
    table.add(variant.name,
              format_ms(step.step_ms) + " " + describe_range(step.step_ms, step.step_ms_range),
              step, variant.obstacle.empty() ? join(notes, "; ") : variant.obstacle);
  }
  std::move(table).write("Per sample");
}

}  // namespace

std::string render_whatif(const WhatIf& whatif, ScreenStyle style) {
  Screen screen(style);
  const Outcome& after = whatif.after;
  std::vector<std::string> changes;
  if (whatif.batch_scale != 1)
    changes.push_back(fmt::format("{:g}x the batch", whatif.batch_scale));
  for (const Advice& fix : whatif.applied) changes.push_back(marked_id(fix));
  append(changes, whatif.hardware);
  std::string answer = fmt::format(
      "{}, a step takes {} {}", changes.empty() ? "With no change" : "With " + join(changes, ", "),
      format_ms(after.step_ms), describe_range(after.step_ms, after.step_ms_range));
  if (!changes.empty()) {
    answer += fmt::format(" instead of {}: {}{}", format_ms(whatif.before.step_ms),
                          describe_gain(whatif.before, after),
                          after.batches != whatif.before.batches ? " per sample" : "");
  }
  screen.paragraph(answer + ".", Tone::kStrong);
  screen.paragraph(describe_bound(after.verdict) + " " + after.verdict.reason);
  write_numerics_key(screen, whatif.applied);
  write_declined(screen, whatif.declined);

  StepTable table(screen);
  table.add("before", format_ms(whatif.before.step_ms), whatif.before,
            describe_time(whatif.before.time));
  if (!changes.empty())
    table.add("after", format_ms(after.step_ms), after, describe_time(after.time));
  std::move(table).write("Time");
  write_cache(screen, whatif);
  write_variants(screen, whatif);
  write_ranks(screen, whatif);
  write_how(screen, whatif.applied);

  screen.gap();
  screen.paragraph(whatif.basis == "validated"
                       ? "Assumptions (this kind of prediction is validated against measurements)"
                       : "Assumptions (modelled: not validated against measurements)",
                   Tone::kQuiet);
  for (const std::string& assumption : whatif.assumptions)
    screen.paragraph("- " + assumption, Tone::kPlain, 2);
  if (const auto& check = whatif.replay_check) {
    screen.gap();
    screen.paragraph(
        fmt::format("The replay of the trace spans {}, and the recording {}. It keeps {} of "
                    "unexplained stalls.",
                    format_ms(check->replayed_span_ms), format_ms(check->recorded_span_ms),
                    format_ms(check->unexplained_ms)));
  }
  return std::move(screen).finish();
}

}  // namespace ridgeline
