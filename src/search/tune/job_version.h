#pragma once

// Another version of the job's files is laid over the real ones inside its isolation, just before
// it starts. So it runs at the same paths, with the same data and installed packages, and the real
// files never change.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capture/isolation/isolation.h"

namespace ridgeline {

/// The default is the job as it is.
struct JobVersion {
  std::string root;
  /// Holds files/, with each file that differs by its path within the root, and `removed`, a list
  /// of such paths that each end in a zero.
  std::string folder;
  std::vector<std::string> more_arguments;
};

/// The first word of the command line with which ridgeline starts itself inside the isolation.
inline constexpr std::string_view kBecomeVersion = "--become-version";

/// Throws `Error` if it would change the real files.
std::vector<std::string> command_for(const JobVersion& version, std::vector<std::string> command,
                                     const Isolation& isolation);

/// Is given the words after `kBecomeVersion`, and the null after them. Lays the files, and runs the
/// job in this process. Throws `Error`.
[[noreturn]] void become_version(std::span<char* const> words);

/// Of a file such as `removed`. None if it is missing.
std::vector<std::string> paths_listed_in(const std::string& file);

}  // namespace ridgeline
