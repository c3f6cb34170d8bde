#pragma once

#include <array>

#include "report/results/common_fields.h"
#include "report/results/verification.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const CodeLine& of) {
  field.of_type("CodeLine");
  field("file", of.file);
  field("line", of.line);
}

template <typename List>
void list_fields(List& field, const Deviation& of) {
  field.of_type("Deviation");
  field("quantity", of.quantity);
  field("step", of.step);
  field("difference", of.difference, "relative to its size");
  field("tolerance", of.tolerance);
}

template <typename List>
void list_fields(List& field, const Agreement& of) {
  constexpr std::array kOutcomes{"identical", "within-rounding", "different"};
  field.of_type("Agreement");
  field("outcome", std::string(kOutcomes[static_cast<size_t>(of.outcome)]),
        "`identical`, `within-rounding` or `different`");
  field("reason", or_null(of.reason));
  field("fault", of.fault, "the first");
  field("steps", of.steps, "that were compared");
  field("value_steps", of.value_steps, "of those, the ones whose values were compared one by one");
  field("reached_end", of.reached_end, "of the job");
  field("planned_steps", of.planned_steps, "of the schedulers, beyond those");
  field("base_precision", of.base_precision, "`fp32`, `tf32`, `fp16` or `bf16`");
  field("precision", of.precision);
  field("deviations", of.deviations, "for each quantity, the nearest to its tolerance");
}

template <typename List>
void list_fields(List& field, const Speed& of) {
  field.of_type("Speed");
  field("outcome",
        std::string(of.is_faster()   ? "faster"
                    : of.is_slower() ? "slower"
                                     : "no-change"),
        "`faster`, `slower` or `no-change`");
  field("speedup", of.speedup());
  field("speedup_range", of.speedup_range, "with 95% confidence");
  field("base_step_ms", of.base_step_ms);
  field("step_ms", of.step_ms);
  field("base_timings_ms", of.base_timings_ms, "one for each start");
  field("timings_ms", of.timings_ms);
}

template <typename List>
void list_fields(List& field, const ChangedPlace& of) {
  field.of_type("ChangedPlace");
  field("name", of.name, "of the module or the function");
  field("file", or_null(of.file));
  field("line", of.line > 0 ? std::optional(of.line) : std::nullopt);
  field("removed", of.is_removed, "so that the line is the base's");
  field("before_ms", of.before_ms);
  field("after_ms", of.after_ms);
  field("before_mib", of.before_mib, "of activations at the peak");
  field("after_mib", of.after_mib);
}

template <typename List>
void list_fields(List& field, const Verification& of) {
  field.of_type("Verification");
  field("schema", kSchema);
  field("same", of.agreement.is_same(), "whether the results are the same, as far as it looked");
  field("results", of.agreement);
  field("speed", of.speed);
  field("why_untimed", or_null(of.why_untimed));
  field("base", of.base, "its commit");
  field("changed_files", of.changed_files);
  field("untracked_files", of.untracked_files, "of Python, which both versions had");
  field("native_files", of.native_files, "changed, and checked only if the command builds them");
  field("lines_not_run", of.lines_not_run, "that are edited, and so were not checked");
  field("base_peak_mib", of.base_peak_mib);
  field("peak_mib", of.peak_mib);
  field("modules", of.modules, "whose kernel time or memory changed, largest first");
  field("gpu_lines", of.gpu_lines, "likewise");
  field("host_lines", of.host_lines, "whose own time on the host changed");
}

}  // namespace ridgeline
