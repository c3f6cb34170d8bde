#pragma once

#include <string>
#include <vector>

#include "capture/record/sampler.h"
#include "decode/timeline/recording.h"

// Each recorded process leaves two files in a spool folder: STEM.trace, in torch.profiler's format,
// and STEM.facts, a JSON object that it replaces as it learns more. The objects STEM.accesses and
// STEM.account, and the lists of events STEM.captures and STEM.frames, are optional. Here they
// become a recording.
namespace ridgeline {

struct Spooled {
  std::string stem;
  Recording recording;
  bool is_complete = false;  // the process will add nothing
  std::string uuid;
  int64_t steady_from_ns = 0;  // when the job ran undisturbed, for the mean of the samples
  int64_t steady_to_ns = 0;
};

/// The member `ridgeline` with which a recording begins, and its comma.
std::string facts_member(const Recording& recording);

/// A spooled file, followed by the zeros that `JsonCursor` needs.
std::string read_padded(const std::string& path);

/// The text of such a file, with the zeros still behind it.
std::string_view without_padding(const std::string& padded);

Spooled read_spooled(const std::string& stem);
std::vector<Spooled> list_spooled(const std::string& folder);

/// "rankN" or "processN".
std::string recording_name(const Spooled& spooled);

/// Those of the process's GPU. `sampler` may be null.
std::vector<GpuSample> samples_of(const Spooled& spooled, const Sampler* sampler);

/// Writes the trace with the facts and the samples inside. A path that ends in .gz is compressed.
Recording write_recording(Spooled spooled, const std::vector<GpuSample>& samples,
                          const std::string& path);

}  // namespace ridgeline
