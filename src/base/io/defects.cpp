#include "base/io/defects.h"

namespace ridgeline {

DefectText describe(Defect defect) {
  switch (defect) {
    case Defect::kTruncated:
      return {"truncated", "The file is cut short, so this result is partial.", true};
    case Defect::kCorruptCompression:
      return {"corrupt-compression",
              "The compressed data is damaged, so this result is partial. Copy the file again.",
              true};
    case Defect::kEventLimit:
      return {"event-limit",
              "XLA keeps only the first 1,000,000 events in this kind of file, so this result is "
              "partial. Give the xplane.pb beside it.",
              true};
    case Defect::kBrokenEvent: return {"broken-event", "Unreadable events were skipped.", true};
    case Defect::kBrokenEnvelope:
      return {"broken-envelope", "Unreadable text outside the events was skipped.", true};
    case Defect::kBrokenRow:
      return {"broken-row", "Rows that do not fit the table's header were skipped.", true};
    case Defect::kTotalRow: return {"total-row", "Rows of totals were skipped.", false};
    case Defect::kUnreadableCell:
      return {"unreadable-cell", "Readings that are not a number in a known unit were left out.",
              true};
    case Defect::kUnreadableStamp:
      return {"unreadable-time",
              "Some times cannot be read, or their dates can be read in two ways, so the duration "
              "may be short or unknown. Write them as 2026/01/15 10:00:00.",
              true};
    case Defect::kNoDuration:
      return {"no-duration",
              "Launches have no duration that can be read, and count for no time. Record with the "
              "metric gpu__time_duration.sum.",
              true};
    case Defect::kUnnumberedGpus:
      return {"unnumbered-gpus",
              "Its rows take turns among several GPUs, which are told apart by that order. To be "
              "sure of them, add index to --query-gpu.",
              false};
    case Defect::kBrokenTurn:
      return {"broken-turn", "Rows of a turn that lacks some GPU were left out.", true};
    case Defect::kPooledGpus:
      return {"pooled-gpus",
              "Its rows do not say which GPU they are of, and show no turns. If there are several, "
              "these figures pool them: add index to --query-gpu.",
              false};
    case Defect::kHostSummary:
      return {"host-summary",
              "A summary of the host's calls says nothing of kernels. Give the SQLite export, or "
              "the cuda_gpu_trace report.",
              false};
    case Defect::kWholeGraph:
      return {"whole-graphs",
              "Graphs were traced whole, so their kernels are unknown. Record with "
              "--cuda-graph-trace=node.",
              false};
    case Defect::kGarbageInName:
      return {"garbage-in-name", "Bytes in names that are not text were replaced.", false};
    case Defect::kRawQuoteInName:
      return {"raw-quote", "Names with unescaped quotes were repaired.", false};
    case Defect::kUnknownEscape:
      return {"unknown-escape", "Unescaped backslashes in names were kept as they are.", false};
    case Defect::kBareValue:
      return {"bare-value", "Values that are missing or not JSON were read as null.", false};
    case Defect::kDroppedRecord:
      return {
          "dropped-records",
          "The collector lost records, for want of buffers or because their work had not ended.",
          true};
    case Defect::kUnusableTime:
      return {"unusable-time", "Events with zero, negative or wild times were set aside.", true};
    case Defect::kUnpairedEvent:
      return {"begin-end-events",
              "Begin and end events (ph B and E) were skipped. Use the profiler's own export.",
              true};
    case Defect::kOtherDeviceEvent:
      return {"other-device-events",
              "Events of an accelerator other than a GPU, or of counters, were skipped.", true};
    case Defect::kChildOutlastsParent:
      return {"nesting", "Ops that outlast their parent were clamped to it.", false};
    case Defect::kKernelSpansOthers:
      return {"kernel-overlap",
              "Kernels run over later ones on their own stream: their durations are suspect.",
              false};
    case Defect::kKernelWithoutLaunch:
      return {"kernel-without-launch",
              "GPU events have no launch in the trace; they count in totals, as unattributed.",
              false};
    case Defect::kLaunchWithoutKernel:
      return {"launch-without-kernel",
              "Launches have no kernels in the trace, so the GPU was busier than it shows.", true};
  }
  return {};
}

void Defects::add(Defect defect, std::optional<uint64_t> byte, uint64_t count) {
  Tally& tally = tallies_[static_cast<size_t>(defect)];
  if (tally.count == 0) tally.first_byte = byte;
  tally.count += count;
}

bool Defects::is_cut_short() const {
  return (*this)[Defect::kTruncated].count + (*this)[Defect::kCorruptCompression].count +
             (*this)[Defect::kEventLimit].count >
         0;
}

void Defects::merge(const Defects& later) {
  for (size_t i = 0; i < kDefectCount; ++i) {
    const Tally& tally = later.tallies_[i];
    if (tally.count > 0) add(static_cast<Defect>(i), tally.first_byte, tally.count);
  }
}

}  // namespace ridgeline
