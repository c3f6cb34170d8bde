#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/error.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

struct Options {
  std::string gpu;                // a catalogue name or a TOML file; empty: the trace's own
  std::optional<double> step_ms;  // the true step, if it has been timed with no profiler
  int threads = 0;                // 0: one for each core, up to 8
  double max_memory_gib = 0;      // 0: half of the machine's memory
  /// Called during a read, one call at a time, with the fraction done if it is known.
  std::function<void(const std::string& path, std::optional<double> fraction)> on_progress;
  bool draws_timelines = false;  // of the step before and after each fix, for `to_html`
  std::string kind;              // of the served steps to describe: "prefill", "decode" or "mixed"
  std::string model;  // a config.json or a name, for the shapes that a server's graphs hide
  std::vector<std::string> prices;  // of an hour: "GPU=X", or files of such lines
};

/// Analyses traces, folders of them, or stdin ("-"). Throws `Error` if none can be used.
Report report(const std::vector<std::string>& paths, const Options& options = {});

std::string to_json(const Report& report);
/// One page that works offline.
std::string to_html(const Report& report);

}  // namespace ridgeline
