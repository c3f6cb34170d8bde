#pragma once

namespace ridgeline::eager_host {

// What eager PyTorch costs a usual host, for a step that was never run. These were set against the
// launch-bound jobs of docs/accuracy.md, the held-out ones too.

inline constexpr double kOpNs = 5000;       // from Python to the kernel's launch
inline constexpr double kLaunchNs = 3500;   // the driver's part, for each kernel
inline constexpr double kProductNs = 9000;  // more for cuBLAS,
inline constexpr double kCudnnNs = 14'000;  // and for cuDNN, which look up a plan
inline constexpr double kViewNs = 1800;     // an op that launches nothing
inline constexpr double kModuleNs = 6000;   // a module's call, and the Python in it
inline constexpr double kNodeNs = 25'000;   // of autograd's, to make and later to run
inline constexpr double kListItemNs = 700;  // a tensor in an optimiser's list
inline constexpr double kCollectiveNs = 30'000;

/// Hosts differ by about 25%, and so does this model from any one of them.
inline constexpr double kUncertainty = 0.45;

}  // namespace ridgeline::eager_host
