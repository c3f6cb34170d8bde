#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "decode/timeline/inputs.h"
#include "decode/timeline/recording.h"

// What a simulated process leaves: the steps that it would have taken, in order and with no times.
// python/ridgeline/hooks/simulate/log.py writes it.
namespace ridgeline {

/// An op with its arguments. Many launches share one.
struct LoggedCall {
  std::string_view name;
  std::string_view kind;  // "kernel", "copy", "upload", "download" or "collective"
  InputsText inputs;
  std::string_view dtype_text;
  Dtype dtype = Dtype::kUnknown;
  double bytes = 0;  // of all its operands; of a copy or a collective, those that it moves
  double ranks = 0;
  bool allows_tf32 = false;
  bool is_strided = false;
  bool is_pinned = false;
};

struct LoggedEntry {
  enum class Kind : uint8_t {
    kOpen,    // a scope, in lane `number`; `text` is its event without the times
    kClose,   // the innermost scope of that lane
    kDo,      // `number` times the host's work that `text` names
    kMemory,  // `text` is the event's arguments
    kLaunch,  // call `number` on `stream`, which allocates what the entries just before it do
    kSync,
    kRecord,  // event `number` on `stream`
    kWait,    // of `stream` for event `number`
  };
  Kind kind = Kind::kDo;
  int64_t number = 0;
  int64_t stream = 0;
  std::string_view text;  // of a launch, its number in autograd's sequence, or "blocks"
};

using LoggedStep = std::vector<LoggedEntry>;

class StepLog {
 public:
  /// Throws `Error`.
  explicit StepLog(const std::string& path);
  StepLog(const StepLog&) = delete;
  StepLog& operator=(const StepLog&) = delete;

  std::vector<LoggedCall> calls;
  std::vector<LoggedStep> steps;
  Recording recording;
  int64_t world_size = 1;

 private:
  std::string text_;  // which the rest refers to
};

}  // namespace ridgeline
