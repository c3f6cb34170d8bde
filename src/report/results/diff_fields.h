#pragma once

#include "report/results/common_fields.h"
#include "ridgeline/results/diff.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const DiffSide& of) {
  field.of_type("Side");
  field("path", of.path);
  field("gpu", or_null(of.gpu));
  field("step_ms", of.step_ms);
  field("step_ms_range", of.step_ms_range);
  field("measured", of.is_measured);
  field("kernels", of.kernels);
  field("energy_j", of.energy_j);
  field("peak_mib", of.peak_mib);
  field("verdict", of.verdict);
  field("time", of.time);
}

template <typename List>
void list_fields(List& field, const Cause& of) {
  field.of_type("Cause");
  field("kind", of.kind, "`op`, `kernel`, `idle`, `class`, `module`, `source` or `phase`");
  field("name", of.name);
  field("class", or_null(of.op_class));
  field("before_ms", of.before_ms);
  field("after_ms", of.after_ms);
  field("change_ms", of.after_ms - of.before_ms);
  field("before", of.before, "where some ops took the place of others, those that went");
  field("after", of.after, "and those that came");
}

template <typename List>
void list_fields(List& field, const Diff& of) {
  field.of_type("Diff");
  field("schema", kSchema);
  field("before", of.before);
  field("after", of.after);
  field("change_fraction", of.change_fraction, "0.1 is a tenth longer");
  field("noise_fraction", of.noise_fraction);
  field("significant", of.is_significant);
  field("causes", of.causes, "largest first");
  field("classes", of.classes, "the same change, by class of kernel");
  field("modules", of.modules, "by each module's own kernel time, without its children's");
  field("sources", of.sources, "by the kernel time of each file's functions");
  field("phases", of.phases, "by the wall clock of each phase");
  field("warnings", of.warnings);
}

}  // namespace ridgeline
