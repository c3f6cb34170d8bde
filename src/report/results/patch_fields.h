#pragma once

#include "report/results/patch.h"
#include "report/results/verification_fields.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const PatchEdit& of) {
  const auto if_timed = [&](double value) {
    return of.after_ms > 0 ? std::optional(value) : std::nullopt;
  };
  field.of_type("Edit");
  field("id", of.id);
  field("reason", of.reason, "for it or, if it is left out, against it");
  field("assumption", or_null(of.assumption), "that must stay true");
  field("places", of.places, "in the files before the patch");
  field("flags", of.flags);
  field("before_ms", if_timed(of.before_ms), "the step with the edits before it");
  field("after_ms", if_timed(of.after_ms));
  field("share", of.share, "of the gain");
}

template <typename List>
void list_fields(List& field, const RunTimeGain& of) {
  field.of_type("RunTimeGain");
  field("apply", of.apply);
  field("speed", of.speed, "against the patched job");
}

template <typename List>
void list_fields(List& field, const Patch& of) {
  field.of_type("Patch");
  field("file", or_null(of.file), "null unless a diff passed `verify` and paid");
  field("description", or_null(of.description_file), "its file, in Markdown");
  field("root", or_null(of.root), "the folder that its paths are within");
  field("why_none", or_null(of.why_none));
  field("flags", of.flags(), "to add to the job's command");
  field("speed", of.speed);
  field("start_up_s", of.start_up_s, "its extra time to start, mostly compiling");
  field("results", of.agreement);
  field("edits", of.edits);
  field("left_out", of.left_out);
  field("run_time", of.run_time, "what `ridgeline.apply` would add");
  field("gpu", or_null(of.gpu));
  field("versions", of.versions);
}

}  // namespace ridgeline
