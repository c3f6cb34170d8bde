#pragma once

#include <optional>
#include <string>
#include <vector>

#include "render/terminal.h"
#include "ridgeline/report.h"

// What each command does once its flags are parsed. Each throws `Error` for unusable input.
namespace ridgeline::cli {

struct TraceFlags {
  std::vector<std::string> paths;
  Options options;
  bool json = false;
};

struct ReportFlags : TraceFlags {
  std::optional<size_t> top;
  TableBy by = TableBy::kOp;
};

struct WhatIfFlags : TraceFlags {
  Changes changes;
};

void run_report(const ReportFlags& flags);
void run_whatif(const WhatIfFlags& flags);
void run_gpus(bool json);

}  // namespace ridgeline::cli
