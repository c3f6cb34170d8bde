#pragma once

// Under python/ridgeline/hooks/check, each process that takes steps leaves two files. STEM.steps
// has a line of JSON for each step, which maps each series to its numbers. STEM.check has the
// facts. A series is named "QUANTITY" or "QUANTITY: DETAIL".

#include <map>
#include <string>
#include <vector>

#include "report/results/verification.h"

namespace ridgeline {

using NotedStep = std::map<std::string, std::vector<double>>;

struct CheckNotes {
  std::vector<NotedStep> steps;
  std::vector<double> planned_rates;
  std::string precision = "fp32";
  bool has_exited = false;  // by itself
  bool trains = false;
  bool compiles = false;
  double rank = 0;
  double began_s = 0;

  /// A step that trains counts as one, and any other as its rows.
  double items() const;
};

/// How many processes take steps, and how many of them have reached their limit.
std::pair<size_t, size_t> check_progress(const std::string& spool);

/// By rank, and then in the order in which they began.
std::vector<CheckNotes> read_check_notes(const std::string& spool);

std::vector<CodeLine> read_lines_not_run(const std::string& spool);

}  // namespace ridgeline
