#include "ui/render/live.h"

#include <fmt/core.h>

#include <array>

#include "base/io/json_writer.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "decode/timeline/recording.h"

namespace ridgeline {
namespace {

struct Series {
  std::string_view column;
  std::string_view metric;
  std::optional<double> GpuSample::*reading;
};
constexpr auto kSeries = std::to_array<Series>({
    {"power_w", "power_watts", &GpuSample::power_w},
    {"sm_mhz", "sm_clock_megahertz", &GpuSample::sm_mhz},
    {"temperature_c", "temperature_celsius", &GpuSample::temperature_c},
    {"memory_used_bytes", "memory_used_bytes", &GpuSample::memory_used_bytes},
    {"energy_j", "energy_joules_total", &GpuSample::energy_j},
});

std::string whole(std::optional<double> value, double unit = 1) {
  return value ? format_count(*value / unit) : "-";
}

}  // namespace

std::string render_readings(const Readings& readings, ScreenStyle style) {
  std::vector<Screen::Cells> rows;
  for (const auto& [device, sample] : readings) {
    rows.push_back({std::to_string(rows.size()), device.name,
                    whole(sample.power_w) + " / " + whole(device.power_limit_w),
                    whole(sample.sm_mhz), whole(sample.temperature_c),
                    whole(sample.memory_used_bytes, kBytesPerMib) + " / " +
                        whole(device.memory_bytes, kBytesPerMib),
                    whole(sample.energy_j), join(throttle_names(sample.throttle_reasons), ", ")});
  }
  Screen screen(style);
  screen.table({{"GPU", Fit::kRight},
                {"Name", Fit::kCut},
                {"Watts", Fit::kRight},
                {"MHz", Fit::kRight},
                {"C", Fit::kRight},
                {"MiB", Fit::kRight},
                {"Joules", Fit::kRight},
                {"Throttled", Fit::kCut}},
               rows);
  return std::move(screen).finish();
}

std::string csv_heading() {
  std::string text = "time_s,gpu";
  for (const Series& series : kSeries) text += fmt::format(",{}", series.column);
  return text + ",throttled\n";
}

std::string csv_rows(const Readings& readings) {
  std::string text;
  for (size_t i = 0; i < readings.size(); ++i) {
    const GpuSample& sample = readings[i].sample;
    text += fmt::format("{:.3f},{}", static_cast<double>(sample.time_ns) / 1e9, i);
    for (const Series& series : kSeries)
      text += sample.*series.reading ? fmt::format(",{:.13g}", *(sample.*series.reading)) : ",";
    text += "," + join(throttle_names(sample.throttle_reasons), " ") + "\n";
  }
  return text;
}

std::string prometheus_metrics(const Readings& readings) {
  const auto labels = [&](size_t i) {
    return fmt::format(R"(gpu="{}",uuid={},name={})", i, json_quoted(readings[i].device.uuid),
                       json_quoted(defused(readings[i].device.name)));
  };
  std::string text;
  for (const Series& series : kSeries) {
    text += fmt::format("# TYPE ridgeline_gpu_{} {}\n", series.metric,
                        series.metric.ends_with("_total") ? "counter" : "gauge");
    for (size_t i = 0; i < readings.size(); ++i) {
      if (const auto value = readings[i].sample.*series.reading)
        text += fmt::format("ridgeline_gpu_{}{{{}}} {:.13g}\n", series.metric, labels(i), *value);
    }
  }
  text += "# TYPE ridgeline_gpu_throttled gauge\n";
  for (size_t i = 0; i < readings.size(); ++i) {
    const std::vector<std::string> active = throttle_names(readings[i].sample.throttle_reasons);
    for (const std::string& reason : throttle_names(UINT64_MAX)) {
      text += fmt::format("ridgeline_gpu_throttled{{{},reason=\"{}\"}} {}\n", labels(i), reason,
                          std::count(active.begin(), active.end(), reason));
    }
  }
  return text;
}

std::string render_probe(const ProbedGpu& probed, const ProbeReadings& readings,
                         ScreenStyle style) {
  const auto has = [&](const std::string& key) { return readings.numbers.contains(key); };
  const auto figure = [&](const std::string& key) {
    return has(key) ? format_figure(readings.numbers.at(key)) : "";
  };
  Screen screen(style);
  screen.paragraph(
      fmt::format("{}: {}", readings.driver_name,
                  probed.kind.empty()
                      ? "not in the catalogue, so there is nothing to compare it with."
                  : probed.shortfalls.empty() ? "as fast as this model should be."
                                              : "it is slower than this model should be."),
      Screen::Tone::kStrong);
  for (const std::string& shortfall : probed.shortfalls)
    screen.paragraph(shortfall, Screen::Tone::kWarning);
  if (!probed.shortfalls.empty())
    screen.paragraph(
        "Look for another process on it, a lowered power limit, or heat: `ridgeline watch`.");

  screen.gap();
  screen.table({{"Memory", Fit::kLeft},
                {"GB/s", Fit::kRight},
                {"Latency, cycles", Fit::kRight},
                {"", Fit::kLeft}},
               {{"shared", figure("shared_gb_s"), figure("shared_latency_cycles"), ""},
                {"L1", figure("l1_gb_s"), figure("l1_latency_cycles"),
                 figure("l1_usable_kib") + " KiB usable"},
                {"L2", figure("l2_gb_s"), figure("l2_latency_cycles"),
                 figure("l2_usable_mib") + " MiB usable from one SM, of " + figure("l2_mib")},
                {"HBM", figure("hbm_read_gb_s"), figure("hbm_latency_cycles"),
                 "a copy moves " + figure("hbm_copy_gb_s") + " GB/s"}});
  screen.gap();
  std::vector<Screen::Cells> rates;
  for (const std::string unit : {"fp64", "fp32", "fp16", "fp64_tensor", "tf32_tensor",
                                 "fp16_tensor", "bf16_tensor", "fp8_tensor", "int8_tensor"}) {
    if (!has(unit + "_burst_tflops")) continue;
    rates.push_back({unit, figure(unit + "_burst_tflops"), figure(unit + "_sustained_tflops")});
    std::replace(rates.back()[0].begin(), rates.back()[0].end(), '_', ' ');
  }
  screen.table({{"TFLOP/s", Fit::kLeft}, {"Burst", Fit::kRight}, {"Sustained", Fit::kRight}},
               rates);
  screen.gap();
  screen.table(
      {{"Copies, GB/s", Fit::kLeft}, {"To the GPU", Fit::kRight}, {"From it", Fit::kRight}},
      {{"pageable", figure("pageable_upload_gb_s"), figure("pageable_download_gb_s")},
       {"pinned", figure("pinned_upload_gb_s"), figure("pinned_download_gb_s")}});
  screen.gap();
  screen.paragraph(
      fmt::format("A launch takes the host {} us, or {} us with a sync. A graph takes {} us to "
                  "launch, and {} us a node to run.",
                  figure("launch_us"), figure("launch_and_sync_us"), figure("graph_launch_us"),
                  figure("graph_node_us")));
  return std::move(screen).finish();
}

}  // namespace ridgeline
