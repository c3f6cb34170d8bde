#pragma once

#include "decode/timeline/counters.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// A row for each GPU in a log from nvidia-smi.
std::vector<GpuLog> summarise_log(const std::vector<LoggedSample>& samples);

std::string describe_logs(const std::vector<GpuLog>& logs);

}  // namespace ridgeline
