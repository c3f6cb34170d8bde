#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ridgeline {

/// Every way in which a usable profile can be damaged or strange. Each is counted and reported.
enum class Defect : uint8_t {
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
inline constexpr size_t kDefectCount = static_cast<size_t>(Defect::kLaunchWithoutKernel) + 1;

struct DefectText {
  std::string_view id;
  std::string_view message;
  bool loses_data;
};
DefectText describe(Defect defect);

class Defects {
 public:
  struct Tally {
    uint64_t count = 0;
    std::optional<uint64_t> first_byte;  // in the decoded text
  };

  void add(Defect defect, std::optional<uint64_t> byte = {}, uint64_t count = 1);
  /// Adds tallies from later in the same file.
  void merge(const Defects& later);
  /// Whether the file ends before the profile did, so that any amount of it may be missing.
  bool is_cut_short() const;
  const Tally& operator[](Defect defect) const { return tallies_[static_cast<size_t>(defect)]; }

 private:
  std::array<Tally, kDefectCount> tallies_;
};

}  // namespace ridgeline
