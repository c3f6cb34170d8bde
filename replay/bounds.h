// The engine's limits. This file needs no PyTorch, so that the prediction can read it too.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ridgeline::replay {

constexpr int64_t kMib = 1 << 20;

/// An op on more than this keeps the GPU busy for longer than its launch takes, so it runs eagerly.
constexpr int64_t kLargestOpBytes = 256 * kMib;

/// Owing an op on more tensors, such as a whole update, saves nothing and keeps them all alive.
constexpr size_t kMaxListItems = 128;

/// A tensor on the host goes to the GPU with no wait, by way of a pinned copy, up to this size.
constexpr int64_t kMaxUploadBytes = 2 * kMib;
/// Where the job does not wait in any case, a larger one would cost more to copy than it saves.
constexpr int64_t kMaxUnblockedUploadBytes = kMib / 16;

/// A stretch is launched at this length at the latest, so that the GPU works while Python goes on.
constexpr size_t kMaxStretchOps = 64;
/// Nothing but the job's own need ends a stretch before this length.
constexpr size_t kUsefulStretchOps = 24;
/// A graph of fewer launches costs more than it saves.
constexpr size_t kMinStretchOps = 3;
/// Most ops count as one launch. cuDNN's RNNs make some for each step of the sequence.
constexpr size_t kRnnLaunches = 64;
/// A stretch holds its ops' results until it is launched, and is launched once they take this much.
constexpr int64_t kMaxHeldBytes = 512 * kMib;

/// A stretch is captured when it comes for this time with the same placement.
constexpr uint32_t kVisitsToCapture = 3;
/// A tensor of this size is as good as free to copy.
constexpr int64_t kSmallTensorBytes = kMib / 4;
/// Copying this much for each op of a stretch takes a tenth of the time of its kernels, at most.
constexpr int64_t kCheapStagedBytesPerOp = kMib / 2;
/// Copying more than this for each op of a stretch would cost what its graph saves.
constexpr int64_t kMaxStagedBytesPerOp = 4 * kMib;

/// A backward pass is recorded when its graph comes for this time, and is not dispatched again.
constexpr uint64_t kPassesToPlan = 4;
/// No more passes are recorded once their graphs take this many words.
constexpr size_t kMaxPlanWords = 8'000'000;

/// Where the tape has this many branches for one operator, a new form of it runs eagerly.
constexpr size_t kMaxBranches = 8;
constexpr size_t kMaxBranchesAtRoot = 512;

/// Past any of these the engine forgets all that it has learnt.
constexpr size_t kMaxTapeOps = 200'000;
constexpr size_t kMaxCapturedOps = 100'000;
constexpr size_t kMaxSignatureWords = 4'000'000;

}  // namespace ridgeline::replay
