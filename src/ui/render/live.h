#pragma once

#include <string>
#include <vector>

#include "capture/record/nvml.h"
#include "capture/record/probe.h"
#include "ui/render/screen.h"

// What `watch` and `probe` print.
namespace ridgeline {

struct DeviceReading {
  const Nvml::Device& device;
  GpuSample sample;  // its energy counts from the start of watching
};
using Readings = std::vector<DeviceReading>;

std::string render_readings(const Readings& readings, ScreenStyle style);
std::string csv_heading();
std::string csv_rows(const Readings& readings);
std::string prometheus_metrics(const Readings& readings);

std::string render_probe(const ProbedGpu& probed, const ProbeReadings& readings, ScreenStyle style);

}  // namespace ridgeline
