#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ridgeline {

/// Every way in which a usable profile can be damaged or strange. Each is counted and reported.
enum class Oddity : uint8_t {
  kTruncated,
  kCorruptCompression,
  kEventLimit,
  kBrokenEvent,
  kBrokenEnvelope,
  kBrokenRow,
  kTotalRow,
  kUnreadableCell,
  kUnreadableStamp,
  kNoDuration,
  kUnnumberedGpus,
  kBrokenTurn,
  kPooledGpus,
  kHostSummary,
  kWholeGraph,
  kGarbageInName,
  kRawQuoteInName,
  kUnknownEscape,
  kBareValue,
  kDroppedRecord,
  kUnusableTime,
  kUnpairedEvent,
  kOtherDeviceEvent,
  kChildOutlastsParent,
  kKernelSpansOthers,
  kKernelWithoutLaunch,
  kLaunchWithoutKernel,
};
inline constexpr size_t kOddityCount = static_cast<size_t>(Oddity::kLaunchWithoutKernel) + 1;

struct OddityText {
  std::string_view id;
  std::string_view message;
  bool loses_data;
};
OddityText describe(Oddity oddity);

class Oddities {
 public:
  struct Tally {
    uint64_t count = 0;
    std::optional<uint64_t> first_byte;  // in the decoded text
  };

  void add(Oddity oddity, std::optional<uint64_t> byte = {}, uint64_t count = 1);
  /// Adds tallies from later in the same file.
  void merge(const Oddities& later);
  /// Whether the file ends before the profile did, so that any amount of it may be missing.
  bool is_cut_short() const;
  const Tally& operator[](Oddity oddity) const { return tallies_[static_cast<size_t>(oddity)]; }

 private:
  std::array<Tally, kOddityCount> tallies_;
};

}  // namespace ridgeline
