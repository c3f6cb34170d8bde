#pragma once

#include <string>
#include <vector>

namespace ridgeline {

/// A sentence for each variable of this process's environment that would slow a job that it starts.
std::vector<std::string> notes_on_environment();

}  // namespace ridgeline
