#pragma once

#include "ridgeline/report.h"
#include "ridgeline/results/diff.h"

namespace ridgeline {

/// Compares the real steps of two traces, or folders of ranks. Throws `Error`.
Diff diff(const std::string& before, const std::string& after, const Options& options = {});

std::string to_json(const Diff& diff);
std::string to_html(const Diff& diff);

}  // namespace ridgeline
