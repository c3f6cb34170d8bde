#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ridgeline/diff.h"
#include "ridgeline/report.h"
#include "ridgeline/whatif.h"
#include "ui/render/terminal.h"

// What each command does once its flags are parsed. Each throws `Error` for unusable input.
namespace ridgeline::cli {

struct OutputFlags {
  bool json = false;

  std::string html;  // a file
  std::string csv;   // a table
  bool details = false;
};

struct TraceFlags : OutputFlags {
  std::vector<std::string> paths;
  Options options;
};

struct DiffFlags : TraceFlags {
  bool markdown = false;
  std::vector<std::string> baselines;  // besides BEFORE
  std::string by;
  std::string fail_over;
  std::string fail_over_memory;
  std::optional<double> budget_ms;
};

struct ReportFlags : TraceFlags {
  std::optional<size_t> top;
  TableBy by = TableBy::kOp;
};

struct WhatIfFlags : TraceFlags {
  Changes changes;
};

/// Throws `Error` if the page that was asked for cannot be written, or would replace a file that is
/// no page. It does nothing else, so it can come before a job starts.
void check_page(const OutputFlags& flags);

/// Writes it, and says so.
void save_page(const std::string& path, const std::string& page);

/// 0.05 for "5%" or "5".
double parse_percent(const std::string& flag, std::string_view text);

void run_report(const ReportFlags& flags);
void run_whatif(const WhatIfFlags& flags);
/// Returns whether the gate, if there is one, is passed.
bool run_diff(const DiffFlags& flags);
void run_gpus(bool json);

}  // namespace ridgeline::cli
