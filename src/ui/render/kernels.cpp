#include "ui/render/kernels.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

namespace ridgeline {
namespace {

using Tone = Screen::Tone;
constexpr double kWorthShowing = 0.02;  // of the step

void write_line(Screen& screen, const std::string& text, Tone tone = Tone::kPlain) {
  screen.paragraph("  " + text, tone, 4);
}

void write_inside(Screen& screen, const KernelInside& inside) {
  const auto write_roof = [&](std::string_view name, std::optional<double> use,
                              std::vector<std::string> parts) {
    if (!use) return;
    std::erase(parts, "");
    write_line(screen,
               fmt::format("{:3} {:>4} of peak  {}", name, format_percent(*use), join(parts, ", ")),
               Tone::kQuiet);
  };
  const auto figure = [](std::optional<double> value, const char* unit) {
    return value > 0 ? format_figure(*value) + unit : "";
  };
  write_roof("SMs", inside.compute_fraction, {figure(inside.tflop_s, " TFLOP/s")});
  for (const MemoryLevel& level : inside.levels) {
    write_roof(level.name, level.use_fraction,
               {figure(level.gb_s, " GB/s"), figure(level.flop_per_byte, " FLOP/byte"),
                level.hit_fraction ? format_percent(*level.hit_fraction) + " hits" : ""});
  }
  std::vector<std::string> stalls;
  for (const Stall& stall : inside.stalls)
    stalls.push_back(stall.reason + " " + format_percent(stall.fraction));
  if (!stalls.empty()) write_line(screen, "Warps wait on: " + join(stalls, ", "), Tone::kQuiet);
}

void write_finding(Screen& screen, const Finding& finding) {
  write_line(
      screen,
      fmt::format("{}: saves about {} ({:.0f}-{:.0f}%){}. {} {} See `ridgeline recipes {}`.",
                  finding.id, format_percent(finding.saving_fraction),
                  100 * finding.saving_fraction_range.low, 100 * finding.saving_fraction_range.high,
                  finding.saving_ms ? ", up to " + format_ms(*finding.saving_ms) + " per step" : "",
                  finding.evidence, finding.how, finding.recipe));
}

}  // namespace

void write_kernels(Screen& screen, const Report& report, size_t top) {
  size_t shown = 0;
  size_t hidden = 0;
  for (const KernelRow& kernel : report.kernels) {
    const bool matters = any_in(kernel.findings, [&](const Finding& finding) {
      return finding.saving_ms > kWorthShowing * report.step.real_ms;
    });
    if (report.step.count > 0 && !matters && !(kernel.inside && !kernel.inside->limit.empty()))
      continue;
    if (shown == top) {
      ++hidden;
      continue;
    }
    ++shown;
    const auto calls = static_cast<double>(kernel.calls);
    const std::string time =
        kernel.time_us > 0
            ? fmt::format(" of {}, {} of kernel time", format_ms(kernel.time_us / 1e3 / calls),
                          format_percent(share(kernel.time_us, report.totals.kernel_time_us)))
            : "";
    screen.gap();
    screen.paragraph(
        fmt::format("{:.56}   {}{}", kernel.short_name, format_count(calls, "call"), time),
        Tone::kStrong, 4);
    if (kernel.inside && !kernel.inside->summary.empty())
      write_line(screen, kernel.inside->summary);
    for (const Finding& finding : kernel.findings) write_finding(screen, finding);
    if (kernel.inside) write_inside(screen, *kernel.inside);
  }
  if (hidden == 0) return;
  screen.gap();
  screen.paragraph(fmt::format("and {} more: raise --top", hidden), Tone::kQuiet);
}

void write_logs(Screen& screen, const std::vector<GpuLog>& logs) {
  const auto whole = [](std::optional<double> value) { return value ? format_count(*value) : "-"; };
  std::vector<Screen::Cells> rows;
  for (const GpuLog& log : logs) {
    rows.push_back({log.gpu, whole(log.samples), whole(log.duration_s), whole(log.power_w),
                    whole(log.peak_power_w), whole(log.sm_mhz), whole(log.temperature_c),
                    log.busy_fraction ? format_percent(*log.busy_fraction) : "-",
                    whole(log.peak_memory_mib), join(log.throttled, ", ")});
  }
  if (rows.empty()) return;
  std::vector<Screen::Heading> headings;
  for (const char* title :
       {"GPU", "Samples", "Seconds", "Mean W", "Peak W", "MHz", "Celsius", "Busy", "Peak MiB"})
    headings.push_back({title, Fit::kRight});
  headings.push_back({"Throttled", Fit::kWrap});
  screen.gap();
  screen.table(headings, rows);
}

}  // namespace ridgeline
