#include "ui/render/places.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "ui/render/memory.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxDiagnosesShown = 4;
constexpr const char* kNoStacks =
    "This trace has no Python stacks. Record with `ridgeline run`, or with_stack=True.";

std::string place_in(const std::string& file, uint32_t line, const std::string& function) {
  return fmt::format("{}({}): {}", file, line, function);
}

std::vector<Screen::Heading> with_gpu_headings(std::vector<Screen::Heading> headings) {
  for (const char* title : {"Kernel time", "Share", "GFLOP", "Activations"})
    headings.push_back({title, Fit::kRight});
  return headings;
}

Screen::Cells with_gpu_cells(Screen::Cells cells, const GpuShare& of) {
  const bool has_kernels = of.gpu_ms > 0;
  cells.push_back(has_kernels ? format_ms(of.gpu_ms) : "");
  cells.push_back(has_kernels ? format_percent(of.gpu_fraction) : "");
  cells.push_back(of.flop >= 1e7 ? format_figure(of.flop / 1e9) : "");
  cells.push_back(of.activations_mib >= 0.1 ? format_mib(of.activations_mib) : "");
  return cells;
}

/// The end of a path says most.
std::string last_of(const std::string& path) {
  constexpr size_t kMax = 36;
  const size_t dot = path.size() <= kMax ? std::string::npos : path.find('.', path.size() - kMax);
  return dot == std::string::npos ? path : ".." + path.substr(dot);
}

/// A module that has nearly all of its time in one child says nothing that the child does not.
bool only_wraps(const std::vector<ModuleRow>& rows, size_t i) {
  return i + 1 < rows.size() && rows[i + 1].depth > rows[i].depth &&
         rows[i + 1].gpu_ms > 0.9 * rows[i].gpu_ms;
}

}  // namespace

void write_run(Screen& screen, const StepSummary& step) {
  if (!step.median_ms) return;
  std::string text = fmt::format("That is the mean of {}: the median is {}, and the p99 is {}.",
                                 format_count(static_cast<double>(step.timed), "step"),
                                 format_ms(*step.median_ms), format_ms(*step.p99_ms));
  const double passes = std::round(*step.backward_passes);
  if (passes > 1)
    text += fmt::format(
        " A step has {:g} backward passes{}.", passes,
        *step.updates > 1.5 ? " and " + format_count(std::round(*step.updates), "update") : "");
  if (!step.slowest.empty() && step.slowest[0].step_ms > 3 * *step.median_ms) {
    const SlowStep& slow = step.slowest[0];
    text += fmt::format(" The slowest took {}{}{}.", format_ms(slow.step_ms),
                        slow.phase == "other" ? "" : ", mostly in " + slow.phase,
                        slow.place.empty() ? "" : " (" + slow.place + ")");
  }
  screen.paragraph(text, Screen::Tone::kQuiet);
}

void write_hot_spot(Screen& screen, const Report& report) {
  constexpr double kLargeShare = 0.3;
  const ModuleRow* hottest = nullptr;
  for (const ModuleRow& row : report.modules) {
    if (row.gpu_fraction >= kLargeShare && (hottest == nullptr || row.depth > hottest->depth))
      hottest = &row;
  }
  if (hottest != nullptr && hottest->depth > 0) {
    screen.paragraph(fmt::format(
        "{} of kernel time is in {}{}.", format_percent(hottest->gpu_fraction), hottest->type,
        hottest->source.empty() ? " (" + hottest->path + ")" : ", at " + hottest->source));
  } else if (!report.sources.empty()) {
    const SourceRow& row = report.sources[0];
    screen.paragraph(fmt::format("The most expensive line has {} of kernel time: {}.",
                                 format_percent(row.gpu_fraction),
                                 place_in(row.file, row.line, row.function)));
  }
}

void write_diagnoses(Screen& screen, const std::vector<Diagnosis>& diagnoses) {
  std::vector<Screen::Cells> rows;
  for (const Diagnosis& found : diagnoses) {
    if (rows.size() == kMaxDiagnosesShown) break;
    std::string text =
        found.evidence + (found.place.empty() ? "" : ": " + found.place) + ". " + found.how;
    rows.push_back({found.id, found.cost_ms > 0 ? format_ms(found.cost_ms) : "", std::move(text)});
  }
  screen.table({{"Cause", Fit::kLeft},
                {"Per step", Fit::kRight},
                {"What happens, and what to do", Fit::kWrap}},
               rows);
}

std::string describe_phases(const Report& report) {
  std::vector<std::string> parts;
  for (const PhaseRow& phase : report.phases) {
    const double fraction = share(phase.step_ms, report.step.real_ms);
    if (fraction >= 0.005) parts.push_back(phase.name + " " + format_percent(fraction));
  }
  return join(parts, ", ");
}

void write_host(Screen& screen, const Report& report, size_t top) {
  constexpr double kMinShown = 0.03;  // of the step
  std::multimap<double, std::string, std::greater<>> places;
  for (const HostFunction& row : report.host) {
    if (row.lines.empty()) places.emplace(row.own_ms, place_in(row.file, row.line, row.function));
    for (const HostLine& line : row.lines)
      places.emplace(line.own_ms, place_in(row.file, line.line, row.function));
  }
  std::vector<Screen::Cells> rows;
  for (const auto& [ms, place] : places) {
    if (rows.size() == top || ms < kMinShown * report.step.real_ms) break;
    rows.push_back({format_ms(ms), format_percent(share(ms, report.step.real_ms)), place});
  }
  screen.table({{"Host time", Fit::kRight}, {"Of the step", Fit::kRight}, {"Line", Fit::kWrap}},
               rows);
}

void write_modules(Screen& screen, const Report& report, size_t top) {
  const std::vector<ModuleRow>& all = report.modules;
  if (all.empty()) return screen.paragraph(kNoStacks);
  std::vector<size_t> shown;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all.size() <= top || !only_wraps(all, i)) shown.push_back(i);
  }
  std::ranges::stable_sort(shown, std::greater(), [&](size_t i) { return all[i].gpu_ms; });
  shown.resize(std::min(shown.size(), top));
  std::ranges::sort(shown);
  std::vector<Screen::Cells> rows;
  for (const size_t i : shown) {
    const ModuleRow& row = all[i];
    rows.push_back(
        with_gpu_cells({row.type + (row.instances > 1 ? fmt::format(" x{}", row.instances) : ""),
                        last_of(row.path)},
                       row));
  }
  screen.table(with_gpu_headings({{"Module", Fit::kLeft}, {"Path", Fit::kCut}}), rows);
}

void write_sources(Screen& screen, const Report& report, size_t top) {
  if (report.sources.empty()) return screen.paragraph(kNoStacks);
  std::vector<Screen::Cells> rows;
  for (const SourceRow& row : report.sources) {
    if (rows.size() == top) break;
    rows.push_back(with_gpu_cells({}, row));
    rows.back().push_back(place_in(row.file, row.line, row.function));
  }
  std::vector<Screen::Heading> headings = with_gpu_headings({});
  headings.push_back({"Line", Fit::kWrap});
  screen.table(headings, rows);
}

void write_phases(Screen& screen, const Report& report) {
  std::vector<Screen::Cells> rows;
  for (const PhaseRow& row : report.phases)
    rows.push_back(with_gpu_cells({row.name, format_ms(row.step_ms)}, row));
  screen.table(with_gpu_headings({{"Phase", Fit::kLeft}, {"Wall clock", Fit::kRight}}), rows);
}

}  // namespace ridgeline
