#pragma once

#include "report/results/common_fields.h"
#include "ridgeline/results/auto.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const AutoFix& of) {
  field.of_type("AutoFix");
  field("id", of.id);
  field("kept", of.is_kept);
  field("speedup", of.speedup, "with the other fixes as chosen; null if it was not timed");
}

template <typename List>
void list_fields(List& field, const AutoPhase& of) {
  field.of_type("AutoPhase");
  field("name", of.name, "`training` or `inference`");
  field("steps", of.steps);
  field("seconds", of.seconds, "in all its steps");
  field("speedup", of.speedup, "over the same job with the fixes paused");
  field("fixes", of.fixes);
}

template <typename List>
void list_fields(List& field, const AutoSetback& of) {
  field.of_type("AutoSetback");
  field("id", of.id);
  field("failed", of.has_failed, "and was undone; otherwise it did not suit the job");
  field("reason", of.reason);
}

template <typename List>
void list_fields(List& field, const AutoRun& of) {
  field.of_type("AutoRun");
  field("applied", of.applied, "the fixes in force at the end");
  field("saved_s", of.saved_s, "null if nothing was timed");
  field("audit_s", of.audit_s);
  field("limit", or_null(of.limit), "what limits the job now");
  field("phases", of.phases);
  field("setbacks", of.setbacks);
}

}  // namespace ridgeline
