#include "report/diagnoses/gpu_faults.h"

#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <map>

#include "base/numbers.h"
#include "base/units.h"

namespace ridgeline {
namespace {

using DeviceSamples = std::vector<const LoggedSample*>;

constexpr double kMinOfLog = 0.05;
constexpr double kLoadedPercent = 30;
// NVML's bits.
constexpr uint64_t kThermalBits = 0x60;
constexpr uint64_t kBrakeBits = 0x88;

/// The median reading of those that pass a test; 0 if there is none.
template <typename Test>
double usual_reading(const DeviceSamples& samples, double LoggedSample::*reading, Test test) {
  std::vector<double> values;
  for (const LoggedSample* sample : samples) {
    if (test(*sample) && std::isfinite(sample->*reading)) values.push_back(sample->*reading);
  }
  return median(values);
}

template <typename Test>
std::optional<Diagnosis> slowdown(const DeviceSamples& samples, double compute_ms, Test is_slowed) {
  const double part = share(static_cast<double>(std::ranges::count_if(
                                samples, [&](const LoggedSample* one) { return is_slowed(*one); })),
                            static_cast<double>(samples.size()));
  if (part < kMinOfLog) return std::nullopt;
  const double mhz = usual_reading(samples, &LoggedSample::sm_mhz, is_slowed);
  const double free_mhz = usual_reading(samples, &LoggedSample::sm_mhz, std::not_fn(is_slowed));
  const double celsius = usual_reading(samples, &LoggedSample::temperature_c, is_slowed);
  Diagnosis found{.evidence = fmt::format(" throttles the clock for {} of the time under load",
                                          format_percent(part))};
  if (mhz > 0) found.evidence += fmt::format(", to {} MHz", format_count(mhz));
  if (free_mhz > mhz && mhz > 0) {
    found.evidence += " from " + format_count(free_mhz);
    found.cost_ms = compute_ms * part * (1 - mhz / free_mhz);
  }
  if (celsius > 0) found.evidence += fmt::format(", at {} C", format_count(celsius));
  return found;
}

std::optional<Diagnosis> overheating(const DeviceSamples& samples, double compute_ms) {
  std::optional<Diagnosis> found = slowdown(samples, compute_ms, [](const LoggedSample& sample) {
    return (sample.throttle_reasons & kThermalBits) != 0;
  });
  if (!found) return std::nullopt;
  found->id = "overheating";
  found->evidence.insert(0, "a thermal slowdown");
  found->how =
      "Check its cooling: the fans, the airflow and the heat sink. A lower power limit gives a "
      "steadier clock.";
  return found;
}

std::optional<Diagnosis> power_brake(const DeviceSamples& samples, double compute_ms) {
  // The hardware's slowdown for heat sets the same bit, and that of heat too.
  std::optional<Diagnosis> found = slowdown(samples, compute_ms, [](const LoggedSample& sample) {
    return (sample.throttle_reasons & kBrakeBits) != 0 &&
           (sample.throttle_reasons & kThermalBits) == 0;
  });
  if (!found) return std::nullopt;
  found->id = "hardware-slowdown";
  found->evidence.insert(0, "a hardware slowdown, such as the power brake,");
  found->how =
      "Check the power supply, the GPU's cables and the server's event log. No change to the job "
      "helps.";
  return found;
}

/// A link drops to an older generation, and sometimes to fewer lanes, while its GPU is idle.
std::optional<Diagnosis> narrow_link(const DeviceSamples& samples, double /*compute_ms*/) {
  const auto usual = [&](double LoggedSample::*reading) {
    return usual_reading(samples, reading, [](const LoggedSample&) { return true; });
  };
  const double lanes = usual(&LoggedSample::link_lanes);
  const double max_lanes = usual(&LoggedSample::max_link_lanes);
  const double generation = usual(&LoggedSample::link_generation);
  const double newest = usual(&LoggedSample::max_link_generation);
  const bool is_narrow = lanes > 0 && (max_lanes > 0 ? lanes < max_lanes : lanes <= 4);
  const bool shows_load = usual(&LoggedSample::busy_percent) > 0;
  if (!is_narrow && !(shows_load && generation > 0 && generation < newest)) return std::nullopt;
  return Diagnosis{
      .id = "slow-pcie",
      .evidence =
          !is_narrow
              ? fmt::format(
                    "under load its PCIe link runs at generation {:g}, and could run at {:g}",
                    generation, newest)
              : fmt::format("under load its PCIe link has {}{}", format_count(lanes, "lane"),
                            max_lanes > 0 ? fmt::format(" of {:g}", max_lanes) : ""),
      .how =
          "Copies to and from the host are that much slower. Check the slot, any riser, and the "
          "BIOS's settings for it."};
}

}  // namespace

std::vector<Diagnosis> find_gpu_faults(const std::vector<LoggedSample>& samples,
                                       double compute_ms) {
  std::map<std::string, DeviceSamples> loaded;
  for (const LoggedSample& sample : samples) {
    if (!(sample.busy_percent < kLoadedPercent)) loaded[sample.gpu].push_back(&sample);
  }
  std::vector<Diagnosis> faults;
  for (const auto& [gpu, own] : loaded) {
    for (const auto find : {overheating, power_brake, narrow_link}) {
      std::optional<Diagnosis> found = find(own, compute_ms);
      if (!found) continue;
      found->place = gpu.empty() ? "" : "GPU " + gpu;
      faults.push_back(std::move(*found));
    }
  }
  return faults;
}

}  // namespace ridgeline
