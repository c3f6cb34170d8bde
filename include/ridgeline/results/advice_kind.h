#pragma once

#include <cstdint>

namespace ridgeline {

/// What a piece of advice asks for, so that it can be restated as a framework's setting.
enum class AdviceKind : uint8_t {
  kOther,  // no framework has a setting for it
  kAccumulateGradients,
  kAddWorkers,
  kAutocastBf16,
  kAutocastFp16,
  kBf16Weights,
  kBucketSize,
  kCaptureGraph,
  kCheckpointActivations,
  kCompile,
  kDoubleWorkers,
  kEvaluateLess,
  kFusedAdamW,
  kFusedAttention,
  kKeepCache,
  kKeepResultsOnGpu,
  kKeepWorkers,
  kLaunchLess,
  kMoreWorkers,
  kMoveHostWork,
  kNoCheckpointing,
  kNoCudnnSearch,
  kPinMemory,
  kSaveLess,
  kShard,
  kSkipReductions,
  kTf32,
};

struct AdviceTag {
  AdviceKind kind = AdviceKind::kOther;
  double amount = 0;  // of workers, microbatches or MiB
};

}  // namespace ridgeline
