#pragma once

#include <string>
#include <vector>

#include "io/scratch.h"
#include "record/child.h"

namespace ridgeline {

/// Unpacks the Python hooks, and returns the variables that make a job load them.
Variables install_hooks(const Scratch& scratch, const std::vector<std::string>& apply);

/// The folder that was given, which must be new or empty, or else "PREFIX-DATE-TIME".
std::string output_folder(const std::string& given, const std::string& prefix);

}  // namespace ridgeline
