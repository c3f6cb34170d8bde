#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "decode/kineto/batch.h"
#include "decode/timeline/inputs.h"
#include "machine/cost/library_kernels.h"

// The steps that a simulated script would have taken, in order. hooks/simulate/log.py writes them
// with no times. The recording is that log with each call's time; docs/formats.md has its format.
namespace ridgeline {

inline constexpr int kOpLogVersion = 1;

/// An op with its arguments. Many launches share one.
struct LoggedCall {
  std::string_view name;
  std::string_view kind;  // "kernel", "copy", "upload", "download" or "collective"
  InputsText inputs;
  Dtype dtype = Dtype::kUnknown;
  double bytes = 0;  // of all its operands; of a copy or a collective, those that it moves
  double ranks = 0;
  bool allows_tf32 = false;
  bool is_strided = false;
  bool is_pinned = false;
  double plan_share = 0;  // of the building of one of cuDNN's plans

  std::string_view text;  // all of the above, as JSON

  double host_ns = 0;  // before its first launch
  std::vector<LibraryKernel> kernels;
};

struct LoggedEntry {
  enum class Kind : uint8_t {
    kOpen,    // a scope, in lane `number`; `text` describes it
    kClose,   // the innermost scope of that lane
    kDo,      // `number` times the host's work that `text` names
    kMemory,  // `text` describes an allocation or its end
    kLaunch,  // call `number` on `stream`, which allocates what the entries just before it do
    kSync,
    kRecord,  // event `number` on `stream`
    kWait,    // of `stream` for event `number`
    kFlow,    // `text` has the tensors of the last `number` launches. No recording keeps these
  };
  Kind kind = Kind::kDo;
  int64_t number = 0;
  int64_t stream = 0;
  std::string_view text;   // of a launch, its number in autograd's sequence, or "blocks"
  std::string_view whole;  // as JSON
};

using LoggedStep = std::vector<LoggedEntry>;

class OpLog {
 public:
  /// `text` ends in `scan::kPadding` zeros. Throws `Error`.
  explicit OpLog(std::string text);
  OpLog(const OpLog&) = delete;
  OpLog& operator=(const OpLog&) = delete;

  /// Each reads JSON that a pass over the log has made, and keeps it.
  LoggedCall make_call(std::string json);
  LoggedEntry make_entry(std::string json);

  kineto::Envelope envelope;  // which has a recording
  std::vector<LoggedCall> calls;
  std::vector<LoggedStep> steps;
  std::string_view whole_run;  // as JSON, in a recording

 private:
  JsonCursor keep(std::string json);

  std::deque<std::string> texts_;  // which the rest refers to
};

/// The work of a call that launches kernels, as far as its arguments show it.
Work work_of(const LoggedCall& call);
/// Gives a call its kernels and its time on the host.
void time_call(LoggedCall& call, const Gpu& gpu);

/// A whole number from 0 up, small enough for any sum of them to be exact.
int64_t logged_count(std::string_view text);

}  // namespace ridgeline
