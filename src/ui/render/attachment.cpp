#include "ui/render/attachment.h"

#include <fmt/core.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "ui/render/hang.h"
#include "ui/render/json.h"

namespace ridgeline {
namespace {

void write_sampled_process(Screen& screen, const Attachment::Process& process, size_t top) {
  constexpr double kMinShare = 0.02;
  std::vector<std::string> phases;
  for (const Attachment::Phase& phase : process.phases) {
    if (phase.fraction >= kMinShare)
      phases.push_back(phase.name + " " + format_percent(phase.fraction));
  }
  screen.gap();
  screen.paragraph(
      fmt::format("{}, on {:.1f} cores: {}",
                  process.rank ? fmt::format("Rank {} (process {})", *process.rank, process.pid)
                               : fmt::format("Process {}", process.pid),
                  process.cores, join(phases, ", ")),
      Screen::Tone::kStrong);
  std::vector<Screen::Cells> rows;
  for (const Attachment::Line& line : process.lines) {
    if (rows.size() < top && line.fraction >= kMinShare)
      rows.push_back({fmt::format("{}({}): {}", file_name(line.file), line.line, line.function),
                      format_percent(line.fraction), line.calls});
  }
  screen.table({{"Line", Fit::kCut}, {"Time", Fit::kRight}, {"Mostly in", Fit::kCut}}, rows);
}

void write_sampled_gpus(Screen& screen, const std::vector<Attachment::Device>& gpus) {
  const auto figure = [](std::optional<double> value) { return value ? format_count(*value) : ""; };
  std::vector<Screen::Cells> rows;
  for (const Attachment::Device& gpu : gpus) {
    rows.push_back({fmt::format("{}: {}", rows.size(), gpu.name),
                    gpu.busy_fraction ? format_percent(*gpu.busy_fraction) : "",
                    figure(gpu.power_w), figure(gpu.sm_mhz), figure(gpu.memory_used_mib),
                    std::to_string(gpu.processes), join(gpu.throttled, ", ")});
  }
  std::vector<Screen::Heading> headings{{"GPU", Fit::kCut}};
  for (const char* title : {"Busy", "Watts", "MHz", "MiB", "Processes"})
    headings.push_back({title, Fit::kRight});
  headings.push_back({"Throttled by", Fit::kLeft});
  screen.gap();
  screen.table(headings, rows);
}

}  // namespace

std::string render_attachment(const Attachment& attachment, ScreenStyle style) {
  Screen screen(style);
  screen.paragraph(fmt::format("process {}   {:g} s", attachment.pid, attachment.seconds),
                   Screen::Tone::kQuiet);
  screen.gap();
  if (attachment.hang) {
    write_hang(screen, *attachment.hang);
  } else {
    for (const Attachment::Process& process : attachment.processes)
      write_sampled_process(screen, process, attachment.processes.size() > 2 ? 3 : 8);
  }
  write_sampled_gpus(screen, attachment.gpus);
  std::vector<Screen::Cells> rows;
  for (const Attachment::Neighbour& other : attachment.neighbours) {
    rows.push_back({other.name, std::to_string(other.pid), fmt::format("{:.1f}", other.cores),
                    other.gpu_memory_mib > 0 ? format_count(other.gpu_memory_mib) : ""});
  }
  screen.gap();
  screen.table({{"Beside it", Fit::kCut},
                {"Process", Fit::kRight},
                {"Cores", Fit::kRight},
                {"GPU MiB", Fit::kRight}},
               rows);
  return std::move(screen).finish();
}

std::string to_json(const Attachment& attachment) { return json_of(attachment); }

}  // namespace ridgeline
