#include "capture/record/spool.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/io/gzip.h"
#include "base/io/json_writer.h"
#include "base/io/output_file.h"
#include "base/text.h"
#include "decode/kineto/envelope.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr int64_t kSampleMarginNs = 3'000'000'000;  // before the steady window, to show the ramp

void add_means(Spooled& spooled, const std::vector<GpuSample>& samples) {
  std::vector<GpuSample> steady;
  std::copy_if(
      samples.begin(), samples.end(), std::back_inserter(steady), [&](const GpuSample& sample) {
        return sample.time_ns >= spooled.steady_from_ns && sample.time_ns <= spooled.steady_to_ns;
      });
  constexpr size_t kMinSamples = 3;  // with fewer, the reading still shows what came before
  if (steady.size() < kMinSamples) return;
  const auto mean = [&](std::optional<double> GpuSample::*reading) -> std::optional<double> {
    double total = 0;
    for (const GpuSample& sample : steady) {
      if (!(sample.*reading)) return std::nullopt;
      total += *(sample.*reading);
    }
    return total / static_cast<double>(steady.size());
  };
  Recording& recording = spooled.recording;
  recording.power_w = mean(&GpuSample::power_w);
  recording.busy_percent = mean(&GpuSample::busy_percent);
  recording.sm_mhz = mean(&GpuSample::sm_mhz);
  recording.temperature_c = mean(&GpuSample::temperature_c);
  uint64_t reasons = 0;
  for (const GpuSample& sample : steady) reasons |= sample.throttle_reasons;
  recording.throttle_reasons = reasons;
}

/// Counter events, which Perfetto draws as tracks.
std::string sample_events(const std::vector<GpuSample>& samples, int64_t from_ns, int64_t base_ns) {
  std::string text;
  std::optional<double> first_energy_j;
  for (const GpuSample& sample : samples) {
    if (sample.time_ns < from_ns) continue;
    if (!first_energy_j) first_energy_j = sample.energy_j;
    JsonWriter readings(0);
    readings.object([&] {
      if (sample.power_w) readings.field("power_w", sample.power_w);
      if (sample.sm_mhz) readings.field("sm_mhz", sample.sm_mhz);
      if (sample.temperature_c) readings.field("temperature_c", sample.temperature_c);
      if (sample.energy_j) readings.field("energy_j", *sample.energy_j - *first_energy_j);
      readings.field("throttle_reasons", sample.throttle_reasons);
    });
    text += fmt::format(
        "\n{{\"ph\": \"C\", \"cat\": \"nvml\", \"name\": \"GPU\", \"pid\": 0, \"ts\": {}, "
        "\"args\": {}}},",
        (sample.time_ns - base_ns) / 1000, trimmed(std::move(readings).finish()));
  }
  return text;
}

int64_t base_time_ns(std::string_view trace) {
  constexpr std::string_view kKey = "\"baseTimeNanoseconds\"";
  const size_t at = trace.find(kKey);
  if (at == std::string_view::npos) return 0;
  JsonCursor json(trace.substr(at));
  json.key();
  return parse_scaled(json.value()).value_or(0);
}

}  // namespace

std::string facts_member(const Recording& recording) {
  JsonWriter json(0);
  json.object([&] {
    json.field("format", kRecordingFormatVersion);
    json.field("recorder", recording.recorder);
    for (const RecordingField& field : kRecordingFields) {
      if (recording.*field.member) json.field(field.key, recording.*field.member);
    }
    if (recording.notes.empty()) return;
    json.key("notes").objects(recording.notes,
                              [&](const auto& note) { json.field(note.first, note.second); });
  });
  return "\"ridgeline\": " + std::move(json).finish() + ",";
}

std::string read_padded(const std::string& path) {
  std::ifstream file(path);  // opened once, as the job may replace it at any time
  if (!file) throw Error(path + ": it cannot be read.");
  std::ostringstream text;
  text << file.rdbuf() << std::string(scan::kPadding, '\0');
  return std::move(text).str();
}

std::string_view without_padding(const std::string& padded) {
  return trimmed({padded.data(), padded.size() - scan::kPadding});
}

Spooled read_spooled(const std::string& stem) {
  const std::string text = read_padded(stem + ".facts");
  Spooled spooled{stem};
  JsonCursor json({text.data(), text.size() - scan::kPadding});
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    kineto::read_recording_fact(key, value, spooled.recording);
    if (key == "complete") spooled.is_complete = value == "true";
    if (key == "uuid") spooled.uuid = value;
    if (key == "steady_from_ns") spooled.steady_from_ns = parse_scaled(value).value_or(0);
    if (key == "steady_to_ns") spooled.steady_to_ns = parse_scaled(value).value_or(0);
  });
  return spooled;
}

std::vector<Spooled> list_spooled(const std::string& folder) {
  std::vector<Spooled> found;
  for (std::filesystem::path path : std::filesystem::directory_iterator(folder)) {
    if (path.extension() == ".facts")
      found.push_back(read_spooled(path.replace_extension().string()));
  }
  return found;
}

std::string recording_name(const Spooled& spooled) {
  const std::optional<double> rank = spooled.recording.rank;
  return rank ? fmt::format("rank{:.0f}", *rank) : "process" + file_name(spooled.stem);
}

std::vector<GpuSample> samples_of(const Spooled& spooled, const Sampler* sampler) {
  return sampler == nullptr || spooled.uuid.empty() ? std::vector<GpuSample>()
                                                    : sampler->samples_of(spooled.uuid);
}

Recording write_recording(Spooled spooled, const std::vector<GpuSample>& samples,
                          const std::string& path) {
  std::string trace = read_padded(spooled.stem + ".trace");
  const int64_t base_ns = base_time_ns({trace.data(), trace.size() - scan::kPadding});
  trace.resize(trace.size() - scan::kPadding);
  if (spooled.recording.recorder == "cupti") {
    // The collector never closes its list, and may have been killed in mid-line.
    trace.resize(std::min(trace.rfind(",\n"), trace.size()));
    trace += "\n]}\n";
  }
  const size_t events = trace.find('[', trace.find("\"traceEvents\""));
  if (events == std::string::npos) throw Error("the profiler wrote no events.");

  add_means(spooled, samples);
  trace.insert(events + 1,
               sample_events(samples, spooled.steady_from_ns - kSampleMarginNs, base_ns));
  for (const char* suffix : {".captures", ".frames"}) {
    if (!std::filesystem::exists(spooled.stem + suffix)) continue;
    const std::string list = read_padded(spooled.stem + suffix);
    if (list.rfind(']') > 1) trace.insert(events + 1, list.substr(1, list.rfind(']') - 1) + ",");
  }
  for (const auto& [suffix, key] : {std::pair{".accesses", "tensorAccesses"},
                                    {".account", "runAccount"},
                                    {".auto", "autoRun"}}) {
    if (std::filesystem::exists(spooled.stem + suffix))
      trace.insert(trace.find('{') + 1,
                   fmt::format("\"{}\": {},\n", key, read_padded(spooled.stem + suffix).c_str()));
  }
  trace.insert(trace.find('{') + 1, facts_member(spooled.recording));
  write_file(path, path.ends_with(".gz") ? gzipped(trace) : trace);
  return spooled.recording;
}

}  // namespace ridgeline
