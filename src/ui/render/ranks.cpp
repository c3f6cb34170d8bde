#include "ui/render/ranks.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace {

using Tone = Screen::Tone;

constexpr size_t kMaxRanksShown = 8;

std::string number_of(std::optional<int> rank) { return rank ? std::to_string(*rank) : "?"; }

std::string known_ms(std::optional<double> ms) { return ms ? format_ms(*ms) : "unknown"; }

void write_collectives(Screen& screen, const Report& report) {
  std::vector<Screen::Cells> rows;
  for (const CollectiveRow& row : report.collectives) {
    rows.push_back({row.op + (row.ranks ? fmt::format(" of {}", *row.ranks) : ""),
                    format_count(row.calls), row.bytes > 0 ? format_bytes(row.bytes) : "",
                    format_ms(row.total_ms), known_ms(row.waiting_ms), known_ms(row.transfer_ms),
                    format_ms(row.exposed_ms),
                    row.bus_gb_s ? format_figure(*row.bus_gb_s) + " GB/s" : "",
                    row.link_fraction ? format_percent(*row.link_fraction) : ""});
  }
  screen.gap();
  std::vector<Screen::Heading> headings{{"Collective", Fit::kLeft}};
  for (const char* title :
       {"Calls/step", "Size", "Time", "Waiting", "Transfer", "Exposed", "Bus rate", "Of link"})
    headings.push_back({title, Fit::kRight});
  screen.table(headings, rows);
  if (report.communication.pipeline_bubble_ms > 0)
    screen.paragraph(fmt::format("Pipeline bubbles: a stage waits {} per step for its neighbours.",
                                 format_ms(report.communication.pipeline_bubble_ms)));
}

/// Whether its rank is only the worst of many.
bool is_shared(const Straggler& straggler) {
  return is_one_of(straggler.cause, {"uneven-data", "uneven-stage", "garbage-collection"});
}

std::string subject_of(const Straggler& straggler) {
  return straggler.cause == "uneven-stage" ? fmt::format("the stage of rank {}", straggler.rank)
         : is_shared(straggler)            ? "ranks in turn"
                                           : fmt::format("rank {}", straggler.rank);
}

std::string headline_of(const Straggler& worst) {
  if (is_shared(worst))
    return fmt::format("The job waits for {} ({}): {} in a step.", subject_of(worst), worst.cause,
                       format_ms(worst.late_ms));
  std::string when;
  if (worst.from_step) when += fmt::format("from step {} ", *worst.from_step);
  if (worst.to_step) when += fmt::format("until step {} ", *worst.to_step);
  return fmt::format(
      "Rank {} holds up the rest ({}): {}it is {} late in a step{}.", worst.rank, worst.cause, when,
      format_ms(worst.late_then_ms.value_or(worst.late_ms)),
      when.empty() ? "" : ", which is " + format_ms(worst.late_ms) + " over the whole run");
}

void write_mfu_losses(Screen& screen, const Report& report) {
  if (report.mfu_losses.empty()) return;
  std::vector<Screen::Cells> rows{{"the peak rate", "", format_percent(1), ""}};
  for (const MfuLoss& loss : report.mfu_losses)
    rows.push_back(
        {loss.id, format_ms(loss.step_ms), format_percent(loss.flop_fraction), loss.how});
  screen.gap();
  screen.table({{"From peak to MFU", Fit::kLeft},
                {"Per step", Fit::kRight},
                {"Leaves", Fit::kRight},
                {"To change", Fit::kWrap}},
               rows);
}

}  // namespace

void write_stragglers(Screen& screen, const Report& report) {
  if (report.stragglers.empty()) return;
  const Straggler& worst = report.stragglers.front();
  const Straggler& last = report.stragglers.back();
  std::vector<std::string> others;
  for (const Straggler& other : std::span(report.stragglers).subspan(1))
    others.push_back(
        fmt::format("{} ({}, {})", subject_of(other), other.cause, format_ms(other.late_ms)));
  screen.gap();
  screen.paragraph(headline_of(worst), Tone::kStrong);
  screen.paragraph(
      fmt::format("{} {}, a step would take {} {}: {}.", worst.evidence,
                  !others.empty()    ? "Also late: " + join(others, ", ") + ". If all kept pace"
                  : is_shared(worst) ? "If all kept pace"
                                     : "If it kept pace",
                  format_ms(last.step_ms), describe_range(last.step_ms, last.step_ms_range),
                  describe_change(report.step.real_ms, last.step_ms)));
}

void write_ranks(Screen& screen, const Report& report, size_t top) {
  write_collectives(screen, report);
  write_mfu_losses(screen, report);
  if (report.ranks.size() < 2) return;
  std::vector<RankSummary> shown = report.ranks;
  if (shown.size() > std::max(top, kMaxRanksShown)) {
    std::stable_sort(shown.begin(), shown.end(),
                     [](auto& a, auto& b) { return a.late_ms > b.late_ms; });
    shown.resize(std::max(top, kMaxRanksShown));
  }
  std::vector<Screen::Cells> rows;
  for (const RankSummary& rank : shown) {
    rows.push_back({number_of(rank.rank), file_name(rank.path), format_ms(rank.profiled_ms),
                    format_ms(rank.exposed_communication_ms), format_ms(rank.waiting_ms),
                    format_ms(rank.late_ms), rank.bound});
  }
  screen.gap();
  screen.table({{"Rank", Fit::kRight},
                {"File", Fit::kCut},
                {"Profiled step", Fit::kRight},
                {"Exposed comms", Fit::kRight},
                {"Waits", Fit::kRight},
                {"Late by", Fit::kRight},
                {"Bound", Fit::kLeft}},
               rows);
  if (rows.size() < report.ranks.size())
    screen.paragraph(fmt::format("and {} more that are less late: raise --top",
                                 report.ranks.size() - rows.size()),
                     Tone::kQuiet);
}

void write_ranks(Screen& screen, const WhatIf& whatif) {
  std::vector<Screen::Cells> rows;
  for (const RankPrediction& rank : whatif.ranks) {
    if (rank.recorded_span_ms)
      rows.push_back({number_of(rank.rank), format_ms(*rank.recorded_span_ms),
                      format_ms(*rank.replayed_span_ms)});
  }
  screen.gap();
  screen.table(
      {{"Rank", Fit::kRight}, {"Span", Fit::kRight}, {"Replayed with the others", Fit::kRight}},
      rows);
  const std::optional<Reliability>& failures = whatif.reliability;
  if (!failures) return;
  screen.gap();
  screen.paragraph(fmt::format(
      "A GPU fails every {} hours. Checkpoint every {} minutes: {} of the time is then useful. {}",
      format_figure(failures->hours_between_failures),
      format_figure(failures->checkpoint_interval_s / 60),
      format_percent(failures->restarting_fraction),
      failures->carrying_on_fraction
          ? fmt::format("If the job carries on without the lost replica, {} is useful.",
                        format_percent(*failures->carrying_on_fraction))
          : "With no second copy of the state, the job cannot carry on."));
}

}  // namespace ridgeline
