#include "ui/render/terminal.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <span>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "ui/render/hang.h"
#include "ui/render/kernels.h"
#include "ui/render/memory.h"
#include "ui/render/places.h"
#include "ui/render/predictions.h"
#include "ui/render/ranks.h"
#include "ui/render/serving.h"
#include "ui/render/simulation.h"

namespace ridgeline {
namespace {

using Tone = Screen::Tone;

constexpr std::string_view kAutogradPrefix = "autograd::engine::evaluate_function: ";
constexpr size_t kMaxClassesShown = 5;
constexpr double kMuchLonger = 1.2;

constexpr double kMinIdleShown = 0.02;  // of the step
constexpr double kMinUnmodelledShown = 0.005;

template <typename AnyRow>
std::span<const AnyRow> first(const std::vector<AnyRow>& rows, size_t count) {
  return {rows.data(), std::min(count, rows.size())};
}

void write_heading(Screen& screen, const Report& report) {
  std::vector<std::string> parts{file_name(report.path)};
  if (report.ranks.size() > 1) parts[0] += fmt::format(" (busiest of {})", report.ranks.size());
  const std::string& gpu = report.gpu.empty() ? report.device_name : report.gpu;
  if (!gpu.empty()) parts.push_back(gpu);
  if (report.step.count > 0) {
    parts.push_back(format_count(static_cast<double>(report.step.count), "step"));
    parts.push_back(format_count(report.step.kernels, "kernel") + " per step");
  }
  screen.paragraph(join(parts, "   "), Tone::kQuiet);
}

void write_answer(Screen& screen, const Report& report) {
  const StepSummary& step = report.step;
  const std::string real = step.is_measured
                               ? format_ms(step.real_ms) + " (measured)"
                               : fmt::format("about {} {}", format_ms(step.real_ms),
                                             describe_range(step.real_ms, step.real_ms_range));
  // The real step is a mean, and the profiled one a median.
  const bool is_uneven = !step.is_measured && step.real_ms > kMuchLonger * step.profiled_ms;
  if (report.simulation)
    write_simulation(screen, report);
  else if (step.profiled_ms > 0)
    screen.paragraph(fmt::format("A {}step takes {}{} {} under the profiler. {}",
                                 report.step.kind.empty() ? "" : report.step.kind + " ", real,
                                 is_uneven ? " on average, though the median one took" : ", or",
                                 format_ms(step.profiled_ms), describe_bound(report.verdict)),
                     Tone::kStrong);
  screen.paragraph(report.verdict.reason);
  write_hot_spot(screen, report);
  write_run(screen, step);
  if (report.auto_run && !report.auto_run->applied.empty())
    screen.paragraph("It ran under --apply auto, which kept " +
                     join(report.auto_run->applied, ", ") + ".");
}

std::string part_of_gpu_time(const Report& report, const Row& row) {
  double total_us = 0;
  for (const Row& kind : report.classes) total_us += kind.time_us;
  return format_percent(share(row.time_us, total_us));
}

/// A report's own tables pool every kind of step. Null unless there are several.
const StepKind* described_among_kinds(const Report& report) {
  for (const StepKind& kind : report.step.kinds) {
    if (kind.name == report.step.kind && report.step.kinds.size() > 1) return &kind;
  }
  return nullptr;
}

void write_facts(Screen& screen, const Report& report) {
  constexpr size_t kIndent = 9;
  const auto fact = [&](std::string_view label, std::string_view text) {
    screen.paragraph(fmt::format("{:{}}{}", label, kIndent, text), Tone::kPlain, kIndent);
  };
  fact("Time", describe_time(report.real_time));
  if (report.phases.size() > 1) fact("Phases", describe_phases(report));
  std::vector<std::string> classes;
  for (const Row& row : first(report.classes, kMaxClassesShown)) {
    classes.push_back(row.name + " " + part_of_gpu_time(report, row));
  }
  fact("Kernels",
       join(classes, ", ") + (report.step.kinds.size() > 1 ? ", over all kinds of step" : ""));
  const Utilisation& use = report.utilisation;
  if (use.flop_fraction && use.bandwidth_fraction) {
    fact("Rates",
         fmt::format(
             "MFU {} (of peak FLOP/s), MBU {} (of peak bandwidth){}",
             format_percent(*use.flop_fraction), format_percent(*use.bandwidth_fraction),
             use.unmodelled_fraction < kMinUnmodelledShown
                 ? ""
                 : fmt::format(", not counting {} of kernel time with unknown FLOPs and bytes",
                               format_percent(use.unmodelled_fraction))));
  }
  if (report.communication.total_ms > 0) {
    fact("Comms", fmt::format("{} per step, of which {} is exposed",
                              format_ms(report.communication.total_ms),
                              format_ms(report.profiled_time.communication_ms)));
  } else if (report.ranks.size() > 1) {
    fact("Comms", "no communication");
  }
  if (const std::optional<Power>& power = report.power) {
    const std::string about = power->is_measured ? "" : "about ";
    if (screen.shows_details())
      fact("Power", fmt::format("{}{} W, {} J per step", about, format_count(power->power_w),
                                format_figure(power->energy_j)));
    std::vector<std::string> clock;
    if (power->sm_mhz) clock.push_back(about + format_count(*power->sm_mhz) + " MHz");
    if (!power->throttled.empty()) clock.push_back("throttled by " + join(power->throttled, ", "));
    // Throttling slows the job, so it is shown unasked.
    if (!power->throttled.empty() || (screen.shows_details() && !clock.empty()))
      fact("Clock", join(clock, ", "));
  }
  if (!report.memory.peak_mib) return;
  const MemoryReport& memory = report.memory;
  const bool is_estimate = memory.basis == "estimate";
  fact("Memory", fmt::format("{}{} at the peak{}{}{}", is_estimate ? "about " : "",
                             format_mib(*report.memory.peak_mib),
                             is_estimate ? ", estimated from shapes" : "",
                             !memory.at_peak          ? ""
                             : memory.basis == "peak" ? "; estimated from shapes: "
                                                      : ": ",
                             memory.at_peak ? describe_memory(*memory.at_peak) : ""));
}

void write_idle(Screen& screen, const Report& report) {
  std::map<std::string, double> cause_ms;
  for (const IdleCause& idle : report.idle) cause_ms[idle.cause] += idle.step_ms;
  std::vector<std::pair<double, Screen::Cells>> causes;
  for (const IdleCause& idle : report.idle) {
    // The first row of a cause is its largest, and names the culprit.
    const double ms = std::exchange(cause_ms[idle.cause], 0);
    if (ms <= kMinIdleShown * report.profiled_time.total_ms()) continue;
    const std::string where =
        idle.source.empty() || idle.source == idle.op ? "" : " in " + idle.source;
    causes.push_back({ms,
                      {idle.cause, format_ms(ms),
                       std::string(without_prefix(idle.op, kAutogradPrefix)) + where}});
  }
  std::sort(causes.rbegin(), causes.rend());
  std::vector<Screen::Cells> rows;
  rows.reserve(causes.size());
  for (auto& [ms, cells] : causes) rows.push_back(std::move(cells));
  screen.table(
      {{"GPU idle, as recorded", Fit::kLeft}, {"Per step", Fit::kRight}, {"Mostly in", Fit::kWrap}},
      rows);
}

std::string rate_of(const OpRow& op) {
  if (!op.tflop_s || !op.gb_s) return "";
  const bool by_flop = op.limit.empty() ? op.tensor_cores.has_value() : op.limit == "compute";
  return by_flop ? format_figure(*op.tflop_s) + " TFLOP/s" : format_figure(*op.gb_s) + " GB/s";
}

/// Without work that was launched before the trace began, which would crowd out the ops.
std::vector<OpRow> ops_of_the_trace(const Report& report) {
  const auto is_unattributed = [](const OpRow& op) { return op.name == "(unattributed)"; };
  std::vector<OpRow> ops = report.ops;
  if (std::ranges::count(report.warnings, "kernel-without-launch", &Note::id) > 0 &&
      !std::ranges::all_of(ops, is_unattributed))
    std::erase_if(ops, is_unattributed);
  return ops;
}

void write_table(Screen& screen, const Report& report, ReportView view) {
  if (view.by == TableBy::kModule) return write_modules(screen, report, view.top);
  if (view.by == TableBy::kSource) return write_sources(screen, report, view.top);
  if (view.by == TableBy::kPhase) return write_phases(screen, report);
  const auto part = [&](const Row& row) { return part_of_gpu_time(report, row); };
  std::vector<Screen::Cells> rows;
  if (view.by == TableBy::kOp) {
    const StepKind* kind = described_among_kinds(report);
    const bool is_of_kind = kind != nullptr && view.top <= kind->ops.size();
    const double kind_us =
        1e3 * report.profiled_time.busy_ms() * static_cast<double>(report.step.count);
    const std::vector<OpRow> ops = is_of_kind ? kind->ops : ops_of_the_trace(report);
    const double total_us =
        is_of_kind ? kind_us : sum_over(ops, [](const Row& row) { return row.time_us; });
    for (const OpRow& op : first(ops, view.top)) {
      rows.push_back(
          {std::string(without_prefix(op.name, "aten::")),
           op.shapes.empty() ? op.op_class : op.shapes, format_percent(share(op.time_us, total_us)),
           rate_of(op), op.roof_fraction ? format_percent(*op.roof_fraction) : "",
           op.limit +
               (op.tensor_cores == false && op.limit == "compute" ? ", no tensor cores" : "")});
    }
    return screen.table({{is_of_kind ? "Op of this kind" : "Op", Fit::kCut},
                         {"Shapes", Fit::kCut},
                         {"Time", Fit::kRight},
                         {"Rate", Fit::kRight},
                         {"Of roofline", Fit::kRight},
                         {"Limit", Fit::kLeft}},
                        rows);
  }
  const auto add = [&](const std::string& name, const Row& row) {
    const auto calls = static_cast<double>(row.calls);
    rows.push_back({name, part(row), format_count(calls), format_ms(row.time_us / 1e3 / calls)});
  };
  if (view.by == TableBy::kKernel) {
    for (const KernelRow& kernel : first(report.kernels, view.top)) add(kernel.short_name, kernel);
  } else {
    const auto& source = view.by == TableBy::kClass ? report.classes : report.annotations;
    for (const Row& row : first(source, view.top)) add(row.name, row);
  }
  constexpr std::array<std::string_view, 4> kTitles{"Op", "Kernel", "Class", "Annotation"};
  screen.table({{kTitles[static_cast<size_t>(view.by)], Fit::kCut},
                {"Time", Fit::kRight},
                {"Calls", Fit::kRight},
                {"Each", Fit::kRight}},
               rows);
}

}  // namespace

std::string render_report(const Report& report, ReportView view, ScreenStyle style) {
  Screen screen(style);
  write_heading(screen, report);
  screen.gap();
  if (report.hang) write_hang(screen, *report.hang);
  if (report.out_of_memory) {
    write_out_of_memory(screen, *report.out_of_memory);
    screen.gap();
  }
  if (report.step.count == 0) {
    if (!report.out_of_memory && !report.hang)
      screen.paragraph(report.verdict.reason, Tone::kStrong);
    write_stragglers(screen, report);
    screen.gap();
    write_diagnoses(screen, report.diagnoses);
    if (report.memory.at_peak) {
      screen.gap();
      screen.paragraph("At the peak: " + describe_memory(*report.memory.at_peak) + ".");
      write_largest(screen, report.memory.largest, view.top);
    }
    write_kernels(screen, report, view.top);
    write_logs(screen, report.logs);
    return std::move(screen).finish();
  }
  write_answer(screen, report);
  write_stragglers(screen, report);
  write_serving(screen, report);
  screen.gap();
  write_diagnoses(screen, report.diagnoses);
  if (report.classes.empty()) {
    screen.gap();
    if (report.step.timed > 0) write_phases(screen, report);
    screen.gap();
    write_host(screen, report, view.top);
    write_largest(screen, report.memory.largest, view.top);
    write_ranks(screen, report, view.top);
    write_logs(screen, report.logs);
    return std::move(screen).finish();
  }
  screen.gap();
  write_fixes(screen, report);
  screen.gap();
  write_facts(screen, report);
  screen.gap();
  // A run profile has said more of the real steps than the profiled ones could.
  if (report.step.timed == 0 && !report.simulation) write_idle(screen, report);
  screen.gap();
  write_host(screen, report, view.top);
  screen.gap();
  if (view.by == TableBy::kOp && report.modules.size() > 1) {
    write_modules(screen, report, view.top);
    screen.gap();
  }
  // Where ops say nothing about most of the time, kernels say more.
  if (view.by == TableBy::kOp && report.utilisation.unmodelled_fraction > 0.5)
    view.by = TableBy::kKernel;
  write_table(screen, report, view);
  if (report.memory.basis == "allocator") write_largest(screen, report.memory.largest, view.top);
  write_kernels(screen, report, view.top);
  write_logs(screen, report.logs);
  write_ranks(screen, report, view.top);
  return std::move(screen).finish();
}

std::string render_warnings(const std::vector<Note>& warnings, ScreenStyle style) {
  Screen screen(style);
  for (const Note& warning : warnings) {
    const std::string count =
        warning.count > 1 ? " (" + format_count(double(warning.count)) + ")" : "";
    screen.paragraph("note: " + warning.message + count, Tone::kWarning, 6);
  }
  return std::move(screen).finish();
}

std::string render_gpus(const std::vector<Gpu>& gpus, ScreenStyle style) {
  const auto figure = [](double value) { return value > 0 ? fmt::format("{:g}", value) : "-"; };
  std::vector<Screen::Cells> rows;
  rows.reserve(gpus.size());
  for (const Gpu& gpu : gpus) {
    rows.push_back({gpu.name, figure(gpu.sms), figure(gpu.memory_gb), figure(gpu.memory_gb_s),
                    figure(gpu.fp32_tflops), figure(gpu.tf32_tflops), figure(gpu.fp16_tflops),
                    figure(gpu.fp8_tflops), figure(gpu.tdp_w)});
  }
  std::vector<Screen::Heading> headings{{"GPU", Fit::kLeft}};
  for (const char* title : {"SMs", "GB", "GB/s", "fp32", "tf32", "fp16", "fp8", "Watts"}) {
    headings.push_back({title, Fit::kRight});
  }
  Screen screen(style);
  screen.table(headings, rows);
  screen.gap();
  screen.paragraph("Rates are dense peaks in TFLOP/s. --json gives every field.", Tone::kQuiet);
  return std::move(screen).finish();
}

}  // namespace ridgeline
