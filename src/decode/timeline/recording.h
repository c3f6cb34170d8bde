#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

inline constexpr int kRecordingFormatVersion = 1;

/// What `ridgeline run` measured beside a trace. docs/formats.md describes the format.
struct Recording {
  std::string recorder;  // "torch", "cupti" or "simulated"
  std::optional<double> step_ms;
  std::optional<double> step_ms_low;
  std::optional<double> step_ms_high;
  std::optional<double>
      decodes_per_prompt;                // if it is given, the steps that were timed are decodes
  std::optional<double> model_call_ms;   // the host's time to launch a decode step's forward pass
  std::optional<double> epoch_pause_ms;  // which no step holds
  std::optional<double> steps_per_epoch;
  std::optional<double> peak_allocated_bytes;
  std::optional<double> resident_bytes;      // between two steps
  std::optional<double> loading_peak_bytes;  // before the first
  std::optional<double> dropped;
  std::optional<double> rank;
  std::optional<double> power_w;
  std::optional<double> busy_percent;
  std::optional<double> was_stopped;  // 1 if `run --stop` ended the job
  std::optional<double> sm_mhz;
  std::optional<double> temperature_c;
  std::optional<double> throttle_reasons;  // NVML's bits

  // Of a simulated job.
  std::optional<double> op_log;  // the version of the log that takes the place of a trace
  std::optional<double> batch;
  std::optional<double> batch_period_ms;                   // of its loader's workers
  std::optional<double> pause_ms;                          // what its longer steps add to the mean
  std::vector<std::pair<std::string, std::string>> notes;  // an id, and what the reader must know
};

/// What the hooks found in a job that died out of memory. docs/formats.md lists the facts.
struct MemoryCrash {
  std::string phase;
  std::string source;
  std::vector<std::string> files;  // of the traceback
  std::map<std::string, double, std::less<>> facts;
  std::vector<std::pair<std::string, double>> tensors;  // the op that keeps each, and its bytes

  double fact(std::string_view key) const {
    const auto found = facts.find(key);
    return found == facts.end() ? 0 : found->second;
  }
};

struct RecordingField {
  std::string_view key;
  std::optional<double> Recording::*member;
};
inline constexpr auto kRecordingFields = std::to_array<RecordingField>({
    {"op_log", &Recording::op_log},  // first, since its reader looks for it
    {"step_ms", &Recording::step_ms},
    {"step_ms_low", &Recording::step_ms_low},
    {"step_ms_high", &Recording::step_ms_high},
    {"decodes_per_prompt", &Recording::decodes_per_prompt},
    {"model_call_ms", &Recording::model_call_ms},
    {"epoch_pause_ms", &Recording::epoch_pause_ms},
    {"steps_per_epoch", &Recording::steps_per_epoch},
    {"peak_allocated_bytes", &Recording::peak_allocated_bytes},
    {"resident_bytes", &Recording::resident_bytes},
    {"loading_peak_bytes", &Recording::loading_peak_bytes},
    {"dropped", &Recording::dropped},
    {"rank", &Recording::rank},
    {"power_w", &Recording::power_w},
    {"busy_percent", &Recording::busy_percent},
    {"was_stopped", &Recording::was_stopped},
    {"sm_mhz", &Recording::sm_mhz},
    {"temperature_c", &Recording::temperature_c},
    {"throttle_reasons", &Recording::throttle_reasons},
    {"batch", &Recording::batch},
    {"batch_period_ms", &Recording::batch_period_ms},
    {"pause_ms", &Recording::pause_ms},
});

/// Why the clock is below its top. Being idle, or at a clock that was asked for, is not throttling.
inline std::vector<std::string> throttle_names(uint64_t reasons) {
  constexpr auto kReasons =
      std::to_array<std::pair<uint64_t, std::string_view>>({{0x4, "power-cap"},
                                                            {0x8, "hardware-slowdown"},
                                                            {0x10, "sync-boost"},
                                                            {0x60, "thermal"},
                                                            {0x80, "power-brake"}});
  std::vector<std::string> names;
  for (const auto& [bits, name] : kReasons) {
    if ((reasons & bits) != 0) names.emplace_back(name);
  }
  return names;
}

}  // namespace ridgeline
