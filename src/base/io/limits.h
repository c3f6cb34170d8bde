#pragma once

#include <cstddef>
#include <cstdint>

namespace ridgeline {

// Input past these limits is refused. docs/traces.md states them.
inline constexpr int kMaxJsonNesting = 256;
inline constexpr size_t kLargestEventBytes = size_t{64} << 20;
inline constexpr size_t kMaxThreadsOrStreams = UINT16_MAX;
/// About 127 years: sums and differences of two times cannot overflow.
inline constexpr int64_t kLatestTimeNs = 4'000'000'000'000'000'000;
/// Of a CSV file or a log, which is read whole.
inline constexpr size_t kLargestTableBytes = size_t{1} << 30;
/// Bytes of text for each byte of a compressed file. Real traces reach about 40.
inline constexpr uint64_t kMaxExpansion = 500;
/// Expansion is not checked below this much text.
inline constexpr uint64_t kFreeExpansionBytes = uint64_t{1} << 30;

}  // namespace ridgeline
