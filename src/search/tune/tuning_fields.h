#pragma once

#include "report/results/common_fields.h"
#include "report/results/patch_fields.h"
#include "search/tune/tuning.h"

namespace ridgeline {

// A note's text has a name of its own in each list.
struct AppliedLine : FixNote {};
struct RefusedFix : FixNote {};

template <typename Named>
std::vector<Named> notes_as(const std::vector<FixNote>& notes) {
  std::vector<Named> named;
  named.reserve(notes.size());
  for (const FixNote& note : notes) named.push_back({note});
  return named;
}

template <typename List>
void list_fields(List& field, const AppliedLine& of) {
  field.of_type("AppliedLine");
  field("id", of.id);
  field("how", of.text);
  field("place", or_null(of.place), "in the user's code, where it took effect");
  list_file_and_line(field, of.place);
}

template <typename List>
void list_fields(List& field, const RefusedFix& of) {
  field.of_type("RefusedFix");
  field("id", of.id);
  field("reason", of.text);
  field("place", or_null(of.place), "in the user's code, where an audit ended it");
  list_file_and_line(field, of.place);
}

template <typename List>
void list_fields(List& field, const FixShare& of) {
  field.of_type("FixShare");
  field("id", of.id);
  field("without_ms", of.without_ms, "the step with all the other fixes");
  field("measured", of.is_measured, "whether a trial gave that, or a prediction");
  field("share", of.share, "of the gain; null unless each fix has a `without_ms`");
}

template <typename List>
void list_fields(List& field, const Forecast& of) {
  field.of_type("Forecast");
  field("step_ms", of.step_ms);
  field("step_ms_range", of.step_ms_range);
}

template <typename List>
void list_fields(List& field, const MixedForecast& of) {
  field.of_type("MixedForecast");
  field("apply", of.apply, "the fixes that it would add; none if none would pay");
  field("step_ms", of.step_ms);
  field("step_ms_range", of.step_ms_range);
}

template <typename List>
void list_fields(List& field, const NumericsCheck& of) {
  field.of_type("Check");
  field("quantity", name_of(of.quantity));
  field("difference", of.difference);
  field("tolerance", of.tolerance);
  field("passed", of.passes());
}

template <typename List>
void list_fields(List& field, const Trial& of) {
  field.of_type("Trial");
  field("apply", of.apply);
  field("outcome", name_of(of.outcome),
        "`untouched`, `faster`, `no-gain`, `wrong-results`, `unchecked`, `crashed`, "
        "`out-of-memory` or "
        "`unfinished`");
  field("detail", or_null(of.detail));
  field("predicted", of.predicted);
  field("step_ms", of.step_ms, "the geometric mean of its timings");
  field("timings_ms", of.timings_ms, "one for each start");
  field("tokens_per_s", of.tokens_per_s, "in a job that generates");
  field("ttft_ms", of.ttft_ms, "the median over the trial's later prompts");
  field("items_per_s", of.items_per_s, "in any other job that does not train");
  field("energy_j", of.energy_j);
  field("start_up_s", of.start_up_s, "beyond the untouched job's");
  field("checks", of.checks);
  field("log", of.log);
  field("recording", or_null(of.recording));
}

template <typename List>
void list_fields(List& field, const Tuning& of) {
  field.of_type("Tuning");
  field("schema", kSchema);
  field("goal", name_of(of.goal), "`time` or `energy`");
  field("precision", name_of(of.precision), "`exact`, `mixed` or `lossy`, as the flags say");
  field("apply", of.trials[of.best].apply, "the best trial's fixes");
  field("speedup", of.speedup());
  field("speedup_range", of.speedup_range, "with 90% confidence");
  field("patch", of.patch, "under `--patch`");
  field("shares", of.shares);
  field("pause_step", of.pause_step, "after which the job pauses for long; no timing goes past it");
  field("start_up_s", of.start_up_s, "their extra time to start, mostly compiling");
  field("repaid_after_steps", of.steps_to_repay());
  field("command", of.run_command(), "that applies them, with `COMMAND...` for the job's own");
  field("lines", notes_as<AppliedLine>(of.lines), "that do the same in the script");
  field("refused", notes_as<RefusedFix>(of.refused));
  field("syncs", of.syncs, "lines that wait for the GPU");
  field("without_syncs_ms", of.without_syncs_ms);
  field("mixed", of.mixed,
        "what `--mixed` is predicted to add; null if it was given, or the recording cannot tell");
  field("ended", name_of(of.ended),
        "`done`, `trials`, `budget` or `interrupted`; `running` in the file meanwhile");
  field("trials", of.trials, "the first is the untouched job");
}

}  // namespace ridgeline
