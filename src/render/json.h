#pragma once

#include <string>
#include <vector>

#include "formats/json_writer.h"
#include "ridgeline/gpu.h"
#include "ridgeline/report.h"

namespace ridgeline {

inline constexpr int kSchema = 1;

inline std::optional<std::string> or_null(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

inline void write_range(JsonWriter& json, std::string_view key, Range range) {
  json.field(key, std::vector{range.low, range.high});
}

void write_time(JsonWriter& json, std::string_view key, const TimeSplit& time);
void write_verdict(JsonWriter& json, const Verdict& verdict);
void write_advice(JsonWriter& json, const FixAdvice& fix);
void write_declined(JsonWriter& json, const std::vector<DeclinedFix>& declined);
void write_path(JsonWriter& json, const std::vector<PathStretch>& path);
void write_warnings(JsonWriter& json, const std::vector<Warning>& warnings);
void write_gpu(JsonWriter& json, const Gpu& gpu);

// The results' own `to_json` are declared beside them, in include/ridgeline.
std::string to_json(const std::vector<Gpu>& gpus);

}  // namespace ridgeline
