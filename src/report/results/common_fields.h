#pragma once

// The one list of a result's fields. The JSON is written from it, and scripts/update makes the
// Python types and the reference from it. Each `list_fields` gives a type's name, and then calls
// `field` with each name, value and meaning, in order.

#include <optional>
#include <string>

#include "report/results/place_in_code.h"
#include "ridgeline/results/common.h"
#include "ridgeline/results/fixes.h"

namespace ridgeline {

inline constexpr int kSchema = 1;

inline std::optional<std::string> or_null(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

template <typename List>
void list_fields(List& field, const Verdict& of) {
  field.of_type("Verdict");
  field("bound", of.bound,
        "`compute`, `memory`, `launch`, `sync`, `input`, `host`, `transfer`, `communication` or "
        "`unknown`");
  field("reason", of.reason);
}

template <typename List>
void list_fields(List& field, const TimeSplit& of) {
  field.of_type("Time");
  field("busy_ms", of.busy_ms(), "all but the idle time");
  field("compute_ms", of.compute_ms, "compute-bound kernels");
  field("memory_ms", of.memory_ms, "memory-bound kernels");
  field("other_kernels_ms", of.other_kernels_ms, "kernels whose FLOPs and bytes are unknown");
  field("communication_ms", of.communication_ms, "what no other kernel hides");
  field("transfer_ms", of.transfer_ms, "copies between host and GPU that no kernel hides");
  field("idle_ms", of.idle_ms);
}

template <typename List>
void list_fields(List& field, const PathStretch& of) {
  field.of_type("PathStretch");
  field("lane", of.lane, "`host`, `gpu` or `loader`");
  field("waited_for", of.waited_for);
  field("first_op", of.first_op);
  field("last_op", of.last_op);
  field("time_ms", of.time_ms);
}

template <typename List>
void list_fields(List& field, const Note& of) {
  field.of_type("Note");
  field("id", of.id);
  field("count", of.count);
  field("message", of.message);
}

template <typename List>
void list_fields(List& field, const Advice& of) {
  field.of_type("Advice");
  field("id", of.id);
  field("evidence", of.evidence);
  field("how", of.how, "the lines to change");
  field("numerics", of.numerics, "`same`, `rounding` or `lossy`");
  field("assumption", or_null(of.assumption));
  field("recipe", or_null(of.recipe), "that shows it in plain CUDA");
  field("place", or_null(of.place), "in the user's code");
  list_file_and_line(field, of.place);
  field("applier_declines", or_null(of.applier_declines),
        "why `--apply` would decline it, as a recording from `run` shows");
  field("basis", of.basis,
        "`validated` if such a prediction has been held against a measurement, or else `modelled`");
}

template <typename List>
void list_fields(List& field, const DeclinedFix& of) {
  field.of_type("Declined");
  field("id", of.id);
  field("reason", of.reason);
  field("blocked", of.is_blocked, "by something in the job; otherwise the trace cannot tell");
}

}  // namespace ridgeline
