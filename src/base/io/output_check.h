#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace ridgeline {

enum class OutputKind : uint8_t {
  kPage,
  kPrediction,
  kProbedGpu,
  kRecording,
  kPatch,
  kDescription
};

// The first lines of those two.
inline constexpr std::string_view kPatchHead =
    "Edits for speed, each measured, and verified together.\n\n";
inline constexpr std::string_view kDescriptionHead = "<!-- Written by ridgeline tune. -->\n";

/// Whether this is a regular file whose content is of that kind. A stream is never read.
bool is_file_of_kind(const std::string& path, OutputKind kind);

/// Comes before the work. Throws `Error` if `path` cannot be written, or if that would replace one
/// of the inputs or a file of another kind.
void check_output(const std::string& path, OutputKind kind,
                  std::span<const std::string> inputs = {});

}  // namespace ridgeline
