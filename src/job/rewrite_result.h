#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "job/basis.h"
#include "job/how_to.h"

namespace ridgeline {

/// What a rewrite found, and did.
struct RewriteResult {
  enum class Status : uint8_t {
    kApplied,
    kBlocked,      // applied as far as it can be, but `text` says what stands in its way
    kCannotTell,   // the trace lacks what the prediction needs; `text` says what to record
    kNothingToDo,  // `text` says why
  };

  Status status = Status::kNothingToDo;
  std::string text;  // if applied, the evidence
  HowTo how;         // the lines that a user changes
  std::string assumption;
  /// Whether results may get worse, not just differ in rounding.
  bool is_lossy = false;
  Basis basis = Basis::kModelled;
  std::string place;  // in the user's code
  /// The fix that it was measured with, if it is validated only beside that one.
  std::string_view measured_with;
  /// Why `--apply` would decline it, so that it takes an edit.
  std::string_view applier_declines;

  bool changed_program() const { return status == Status::kApplied || status == Status::kBlocked; }
};

inline RewriteResult nothing_to_do(std::string why) {
  return {RewriteResult::Status::kNothingToDo, std::move(why)};
}
inline RewriteResult applied(std::string evidence, HowTo how, std::string assumption = "") {
  return {RewriteResult::Status::kApplied, std::move(evidence), std::move(how),
          std::move(assumption)};
}

/// For a rewrite that a recording in bench/ has been held against.
inline RewriteResult validated(RewriteResult outcome) {
  outcome.basis = Basis::kValidated;
  return outcome;
}

}  // namespace ridgeline
