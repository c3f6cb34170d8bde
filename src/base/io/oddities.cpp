#include "base/io/oddities.h"

namespace ridgeline {

OddityText describe(Oddity oddity) {
  switch (oddity) {
    case Oddity::kTruncated:
      return {"truncated", "The file is cut short, so this result is partial.", true};
    case Oddity::kCorruptCompression:
      return {"corrupt-compression",
              "The compressed data is damaged, so this result is partial. Copy the file again.",
              true};
    case Oddity::kEventLimit:
      return {"event-limit",
              "XLA keeps only the first 1,000,000 events in this kind of file, so this result is "
              "partial. Give the xplane.pb beside it.",
              true};
    case Oddity::kBrokenEvent: return {"broken-event", "Unreadable events were skipped.", true};
    case Oddity::kBrokenEnvelope:
      return {"broken-envelope", "Unreadable text outside the events was skipped.", true};
    case Oddity::kBrokenRow:
      return {"broken-row", "Rows that do not fit the table's header were skipped.", true};
    case Oddity::kTotalRow: return {"total-row", "Rows of totals were skipped.", false};
    case Oddity::kUnreadableCell:
      return {"unreadable-cell", "Readings that are not a number in a known unit were left out.",
              true};
    case Oddity::kUnreadableStamp:
      return {"unreadable-time",
              "Some times cannot be read, or their dates can be read in two ways, so the duration "
              "may be short or unknown. Write them as 2026/01/15 10:00:00.",
              true};
    case Oddity::kNoDuration:
      return {"no-duration",
              "Launches have no duration that can be read, and count for no time. Record with the "
              "metric gpu__time_duration.sum.",
              true};
    case Oddity::kUnnumberedGpus:
      return {"unnumbered-gpus",
              "Its rows take turns among several GPUs, which are told apart by that order. To be "
              "sure of them, add index to --query-gpu.",
              false};
    case Oddity::kBrokenTurn:
      return {"broken-turn", "Rows of a turn that lacks some GPU were left out.", true};
    case Oddity::kPooledGpus:
      return {"pooled-gpus",
              "Its rows do not say which GPU they are of, and show no turns. If there are several, "
              "these figures pool them: add index to --query-gpu.",
              false};
    case Oddity::kHostSummary:
      return {"host-summary",
              "A summary of the host's calls says nothing of kernels. Give the SQLite export, or "
              "the cuda_gpu_trace report.",
              false};
    case Oddity::kWholeGraph:
      return {"whole-graphs",
              "Graphs were traced whole, so their kernels are unknown. Record with "
              "--cuda-graph-trace=node.",
              false};
    case Oddity::kGarbageInName:
      return {"garbage-in-name", "Bytes in names that are not text were replaced.", false};
    case Oddity::kRawQuoteInName:
      return {"raw-quote", "Names with unescaped quotes were repaired.", false};
    case Oddity::kUnknownEscape:
      return {"unknown-escape", "Unescaped backslashes in names were kept as they are.", false};
    case Oddity::kBareValue:
      return {"bare-value", "Values that are missing or not JSON were read as null.", false};
    case Oddity::kDroppedRecord:
      return {
          "dropped-records",
          "The collector lost records, for want of buffers or because their work had not ended.",
          true};
    case Oddity::kUnusableTime:
      return {"unusable-time", "Events with zero, negative or wild times were set aside.", true};
    case Oddity::kUnpairedEvent:
      return {"begin-end-events",
              "Begin and end events (ph B and E) were skipped. Use the profiler's own export.",
              true};
    case Oddity::kOtherDeviceEvent:
      return {"other-device-events",
              "Events of an accelerator other than a GPU, or of counters, were skipped.", true};
    case Oddity::kChildOutlastsParent:
      return {"nesting", "Ops that outlast their parent were clamped to it.", false};
    case Oddity::kKernelSpansOthers:
      return {"kernel-overlap",
              "Kernels run over later ones on their own stream: their durations are suspect.",
              false};
    case Oddity::kKernelWithoutLaunch:
      return {"kernel-without-launch",
              "GPU events have no launch in the trace; they count in totals, as unattributed.",
              false};
    case Oddity::kLaunchWithoutKernel:
      return {"launch-without-kernel",
              "Launches have no kernels in the trace, so the GPU was busier than it shows.", true};
  }
  return {};
}

void Oddities::add(Oddity oddity, std::optional<uint64_t> byte, uint64_t count) {
  Tally& tally = tallies_[static_cast<size_t>(oddity)];
  if (tally.count == 0) tally.first_byte = byte;
  tally.count += count;
}

bool Oddities::is_cut_short() const {
  return (*this)[Oddity::kTruncated].count + (*this)[Oddity::kCorruptCompression].count +
             (*this)[Oddity::kEventLimit].count >
         0;
}

void Oddities::merge(const Oddities& later) {
  for (size_t i = 0; i < kOddityCount; ++i) {
    const Tally& tally = later.tallies_[i];
    if (tally.count > 0) add(static_cast<Oddity>(i), tally.first_byte, tally.count);
  }
}

}  // namespace ridgeline
