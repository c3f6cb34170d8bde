#pragma once

// A report in two halves, so that ranks can be reduced in other processes.

#include <string>
#include <vector>

#include "ridgeline/report.h"

namespace ridgeline {

/// A small summary of one file. One that cannot be read gives a summary that says why, unless
/// `must_read`.
std::string digest_file(const std::string& path, bool must_read, const Options& options);

/// As `report` on the same files. It reads the leading rank again. Throws `Error`.
Report report_digests(const std::vector<std::string>& digests, const Options& options);

}  // namespace ridgeline
