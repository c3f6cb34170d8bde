#pragma once

// What `ridgeline verify` is asked, and what it finds.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/common.h"

namespace ridgeline {

struct VerifySettings {
  size_t max_steps = 10'000;
  double max_s = 20;             // of steps that are compared
  bool keeps_precision = false;  // so that a coarser one is a difference
  double timed_s = 4;            // in each start; with 0 the job is not timed
};

struct CodeLine {
  std::string file;
  size_t line = 0;

  auto operator<=>(const CodeLine&) const = default;
};

/// Of one quantity, the step that came nearest to its tolerance.
struct Deviation {
  std::string quantity;
  size_t step = 0;  // from 1
  double difference = 0;
  double tolerance = 0;
};

/// Whether two versions of a job compute the same, and how far that was looked into.
struct Agreement {
  enum class Outcome : uint8_t { kIdentical, kWithinRounding, kDifferent };

  Outcome outcome = Outcome::kIdentical;
  std::string reason;              // why they differ
  std::optional<Deviation> fault;  // the first
  size_t steps = 0;
  size_t value_steps = 0;  // of those, the ones whose values could be compared one by one
  bool reached_end = false;
  size_t planned_steps = 0;  // of the schedulers, beyond the run
  std::string base_precision;
  std::string precision;
  std::vector<Deviation> deviations;

  bool is_same() const { return outcome != Outcome::kDifferent; }
};

struct Speed {
  std::vector<double> base_timings_ms;
  std::vector<double> timings_ms;
  double base_step_ms = 0;
  double step_ms = 0;
  Range speedup_range{1, 1};

  double speedup() const { return base_step_ms / step_ms; }
  bool is_faster() const { return speedup_range.low > 1; }
  bool is_slower() const { return speedup_range.high < 1; }
};

/// A module, or a line, whose cost in a step has changed.
struct ChangedPlace {
  std::string name;
  std::string file;
  size_t line = 0;
  bool is_removed = false;  // so that the line is the base's
  double before_ms = 0;
  double after_ms = 0;
  double before_mib = 0;
  double after_mib = 0;
};

/// It is shared, so it holds none of the job's arguments.
struct Verification {
  std::string base;  // a commit
  std::vector<std::string> changed_files;
  std::vector<std::string> untracked_files;  // of Python, which both versions had
  std::vector<std::string> native_files;     // changed, and checked only if the command builds them
  std::vector<CodeLine> lines_not_run;
  Agreement agreement;
  std::optional<Speed> speed;
  std::string why_untimed;
  std::optional<double> base_peak_mib;
  std::optional<double> peak_mib;
  std::vector<ChangedPlace> modules;
  std::vector<ChangedPlace> gpu_lines;
  std::vector<ChangedPlace> host_lines;
};

}  // namespace ridgeline
