#pragma once

#include <functional>
#include <string>
#include <vector>

#include "decode/timeline/timeline.h"
#include "report/analyse.h"
#include "ridgeline/report.h"
#include "ridgeline/whatif.h"

namespace ridgeline {

Timeline read_timeline(const std::string& path, const Options& options);
Note skipped_file(const std::string& error);

/// Takes what `whatif` predicted from among other files, where it would count as a rank. Returns a
/// warning for each.
std::vector<Note> set_predictions_aside(std::vector<std::string>& files);

/// Reads the files one after another, so that only one is in memory. A file of a folder that
/// cannot be read is skipped, and returned as a warning. Throws `Error` if a named file cannot be
/// read, or no file can.
std::vector<Note> for_each_timeline(const std::vector<std::string>& paths, const Options& options,
                                    const std::function<void(Timeline)>& visit);

struct Lead {
  Timeline timeline;
  std::vector<Note> skipped;
  size_t ranks = 0;  // distinct ones that were read
};
/// Of several ranks, the one that sets the step. `visit` sees each of them.
Lead lead_timeline(const std::vector<std::string>& paths, const Options& options,
                   const std::function<void(const Timeline&)>& visit = {});

/// Every file that a command was told to read.
std::vector<std::string> inputs_of(const std::vector<std::string>& paths, const Options& options,
                                   const Changes& changes = {});

AnalysisOptions analysis_options(const Options& options);

}  // namespace ridgeline
