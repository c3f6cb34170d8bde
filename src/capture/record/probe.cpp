#include "capture/record/probe.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "base/io/json_writer.h"
#include "base/units.h"
#include "capture/record/gpu_library.h"
#include "machine/hardware/catalogue.h"
#include "machine/hardware/description.h"
#include "probe/probe.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// Which reading stands for a field of the description.
struct Source {
  const char* reading;
  double Gpu::*field;
  double healthy_share;  // of the datasheet's figure, that a sound GPU reaches; 0: not judged
};
constexpr auto kSources = std::to_array<Source>({
    {"sms", &Gpu::sms, 1},
    {"boost_mhz", &Gpu::boost_mhz, 0},
    {"memory_gb", &Gpu::memory_gb, 0},
    {"l2_mib", &Gpu::l2_mib, 0},
    {"hbm_read_gb_s", &Gpu::memory_gb_s, 0.8},
    {"fp64_burst_tflops", &Gpu::fp64_tflops, 0},
    {"fp32_burst_tflops", &Gpu::fp32_tflops, 0.75},
    {"fp64_tensor_burst_tflops", &Gpu::fp64_tensor_tflops, 0},
    {"tf32_tensor_burst_tflops", &Gpu::tf32_tflops, 0.7},
    {"fp16_tensor_burst_tflops", &Gpu::fp16_tflops, 0.7},
    {"fp8_tensor_burst_tflops", &Gpu::fp8_tflops, 0},
    {"int8_tensor_burst_tflops", &Gpu::int8_tops, 0},
});

}  // namespace

ProbeReadings run_probe(int device) {
  const GpuLibrary library(embedded::probe_library());
  Received received = library.call<decltype(ridgeline_probe)>("ridgeline_probe", device);
  if (received.texts.contains("error")) {
    throw Error(
        fmt::format("the probe of GPU {} failed: {}. Check nvidia-smi, and that the GPU is free.",
                    device, received.texts["error"]));
  }
  return {.driver_name = received.texts["driver_name"],
          .architecture = received.texts["architecture"],
          .numbers = std::move(received.numbers)};
}

ProbedGpu describe_probed(const ProbeReadings& readings) {
  const Device device{.name = readings.driver_name,
                      .sms = static_cast<int>(readings.numbers.at("sms")),
                      .memory_bytes = readings.numbers.at("memory_gb") * (1 << 30)};
  const std::optional<Gpu> kind = match_gpu(device);
  ProbedGpu probed{kind.value_or(Gpu{}), kind ? kind->name : ""};
  probed.gpu.name = (kind ? kind->name : readings.driver_name) + " (probed)";
  probed.gpu.driver_name = readings.driver_name;
  probed.gpu.architecture = readings.architecture;
  for (const Source& source : kSources) {
    const auto reading = readings.numbers.find(source.reading);
    if (reading == readings.numbers.end()) continue;
    const double rated = std::exchange(probed.gpu.*source.field, reading->second);
    if (reading->second >= source.healthy_share * rated) continue;
    probed.shortfalls.push_back(fmt::format("{} is {}, only {} of an {}'s rating.", source.reading,
                                            format_figure(reading->second),
                                            format_percent(reading->second / rated), probed.kind));
  }
  return probed;
}

std::string to_toml(const Gpu& gpu, const ProbeReadings& readings) {
  std::string text = fmt::format("format = {}\n", kGpuFormatVersion);
  for (const auto& field : gpu_text_fields())
    if (!(gpu.*field.member).empty())
      text += fmt::format("{} = {}\n", field.key, json_quoted(gpu.*field.member));
  for (const auto& field : gpu_number_fields()) {
    if (gpu.*field.member > 0) text += fmt::format("{} = {:.5g}\n", field.key, gpu.*field.member);
  }
  text += "\n[measured]\n";
  for (const auto& [key, value] : readings.numbers)
    text += fmt::format("{} = {:.5g}\n", key, value);
  return text;
}

}  // namespace ridgeline
