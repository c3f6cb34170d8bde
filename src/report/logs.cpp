#include "report/logs.h"

#include <cmath>
#include <map>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "decode/timeline/recording.h"

namespace ridgeline {
namespace {

using Samples = std::vector<const LoggedSample*>;
using Reading = double LoggedSample::*;

std::vector<double> values_of(const Samples& samples, Reading reading) {
  std::vector<double> values;
  for (const LoggedSample* sample : samples) {
    if (std::isfinite(sample->*reading)) values.push_back(sample->*reading);
  }
  return values;
}

std::optional<double> mean(const std::vector<double>& values, double scale = 1) {
  if (values.empty()) return std::nullopt;
  return scale * sum_over(values, [](double value) { return value; }) /
         static_cast<double>(values.size());
}

std::optional<double> peak(const std::vector<double>& values) {
  return values.empty() ? std::nullopt : std::optional(quantile(values, 1));
}

}  // namespace

std::vector<GpuLog> summarise_log(const std::vector<LoggedSample>& samples) {
  std::map<std::string, Samples> by_gpu;
  for (const LoggedSample& sample : samples) by_gpu[sample.gpu].push_back(&sample);
  std::vector<GpuLog> logs;
  for (const auto& [gpu, own] : by_gpu) {
    const std::vector<double> times_s = values_of(own, &LoggedSample::time_s);
    const std::vector<double> watts = values_of(own, &LoggedSample::power_w);
    uint64_t reasons = 0;
    for (const LoggedSample* sample : own) reasons |= sample->throttle_reasons;
    const std::optional<double> duration_s =
        times_s.empty() ? std::nullopt : std::optional(quantile(times_s, 1) - quantile(times_s, 0));
    logs.push_back({gpu, own.size(), duration_s, mean(watts), peak(watts),
                    mean(values_of(own, &LoggedSample::sm_mhz)),
                    mean(values_of(own, &LoggedSample::temperature_c)),
                    mean(values_of(own, &LoggedSample::busy_percent), 0.01),
                    peak(values_of(own, &LoggedSample::memory_mib)), throttle_names(reasons)});
  }
  return logs;
}

std::string describe_logs(const std::vector<GpuLog>& logs) {
  for (const GpuLog& log : logs) {
    if (!log.throttled.empty())
      return "The clock was throttled by " + join(log.throttled, " and ") +
             " for a part of this log.";
  }
  return "A log cannot show what limits a job. For that, use `ridgeline run`.";
}

}  // namespace ridgeline
