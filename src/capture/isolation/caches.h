#pragma once

// Caches are isolated like any other folder. Once a job has ended, the new files that are the same
// whoever makes them are added to the real caches, so that the next start need not make them again.
// Nothing that was in a cache is replaced or removed.

#include <cstdint>
#include <string>
#include <vector>

#include "capture/isolation/paths.h"

namespace ridgeline::isolation {

struct Cache {
  /// Each has its own proof that a file may be added.
  enum class Kind : uint8_t {
    kHubDownloads,    // a blob has the digest that is its name
    kTorchDownloads,  // a checkpoint has the digest in its name
    kBytecode,        // Python checks it against the source
    kKernels,         // a path holds the key of all that went into the file
    kDriverKernels,   // likewise, with shorter keys
    kExtensions,      // a build is new and finished, and ninja checks it against the sources
    kResults,         // they depend on what the job computed, so none is added
  };

  Kind kind;
  std::string folder;

  bool holds_gpu_code() const {
    return kind == Kind::kKernels || kind == Kind::kDriverKernels || kind == Kind::kExtensions;
  }
};

/// Where compilers and downloads keep their caches, by the rules of each. They need not exist. One
/// that holds the working, home or temporary folder is more than a cache, and is left out.
std::vector<Cache> caches_in_use();

/// What a job wrote at or below `real` is at the same place below `own`.
struct Written {
  std::string real;
  std::string own;
};

/// In a job that `was_cut_short`, a compiler may have been halfway through its latest files.
void add_to_cache(const Cache& cache, const std::vector<Written>& written, bool was_cut_short);

/// Copies the files that a job wrote, but for those at or below `skipped`, to their whole paths
/// under `folder`. Returns how many. Throws if one cannot be kept.
size_t copy_written(const std::vector<Written>& written, const Paths& skipped,
                    const std::string& folder);

}  // namespace ridgeline::isolation
