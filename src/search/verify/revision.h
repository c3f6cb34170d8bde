#pragma once

#include <string>
#include <vector>

#include "search/tune/runner.h"

namespace ridgeline {

/// A commit of the repository that holds the working folder, as it differs from the working tree.
struct Revision {
  std::string commit;
  JobVersion version;
  std::vector<std::string> changed_files;
  std::vector<std::string> untracked_files;  // of Python
};

/// Its files go into `scratch`. git runs isolated, and on a copy of its index. Throws `Error`.
Revision read_revision(const std::string& name, TrialRunner& runner, const Scratch& scratch);

}  // namespace ridgeline
