#pragma once

#include <cstdint>
#include <string_view>

namespace ridgeline {

/// What one forward pass of a served model works on. A count of 0 is unknown.
struct ServedBatch {
  std::string_view kind;  // "prefill", "decode", "mixed" or "unknown"
  double requests = 0;
  double decoding = 0;       // of the requests
  double tokens = 0;         // new ones
  double cached_tokens = 0;  // of all requests, the new ones included

  /// Of speculative decoding. A round of drafts and their verification is one step, marked
  /// `kVerify`.
  enum class Speculation : uint8_t { kNo, kDraft, kVerify, kCatchUp };
  Speculation speculation = Speculation::kNo;
};

}  // namespace ridgeline
