#pragma once

// The programs of python/ridgeline/tools, which the command carries.

#include <string>
#include <vector>

#include "base/io/scratch.h"

namespace ridgeline {

namespace embedded {
std::span<const File> python_tools();
}

/// Returns the folder that holds them.
std::string unpack_python_tools(const Scratch& scratch);

/// The first that has the library, of the Python that ridgeline is installed in, the job's, and the
/// one on PATH. Throws `Error`, which names the package's extra.
std::string python_with(const std::string& library, const std::string& extra,
                        const std::vector<std::string>& job = {});

}  // namespace ridgeline
