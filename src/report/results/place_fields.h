#pragma once

#include "report/results/common_fields.h"
#include "ridgeline/results/places.h"

namespace ridgeline {

template <typename List>
void list_gpu_share(List& field, const GpuShare& of) {
  field("gpu_ms", of.gpu_ms, "kernel time in a step");
  field("gpu_fraction", of.gpu_fraction, "of the step's kernel time");
  field("flop", of.flop);
  field("activations_mib", of.activations_mib, "live at the peak, estimated from shapes");
}

template <typename List>
void list_fields(List& field, const PhaseRow& of) {
  field.of_type("Phase");
  field("name", of.name,
        "`input`, `forward`, `backward`, `optimizer`, `evaluation`, `checkpoint`, `compile` or "
        "`other`");
  field("step_ms", of.step_ms, "of the wall clock");
  list_gpu_share(field, of);
}

template <typename List>
void list_fields(List& field, const ModuleRow& of) {
  field.of_type("Module");
  field("path", of.path, "a `*` stands for any number");
  field("type", of.type);
  field("instances", of.instances, "that the row folds together");
  field("depth", of.depth);
  field("source", or_null(of.source), "the line that launches most of its own kernel time");
  list_gpu_share(field, of);
}

template <typename List>
void list_fields(List& field, const SourceRow& of) {
  field.of_type("Source");
  field("file", of.file);
  field("line", of.line);
  field("function", of.function);
  list_gpu_share(field, of);
}

template <typename List>
void list_fields(List& field, const HostLine& of) {
  field.of_type("HostLine");
  field("line", of.line);
  field("step_ms", of.step_ms);
  field("own_ms", of.own_ms);
}

template <typename List>
void list_fields(List& field, const HostFunction& of) {
  field.of_type("HostFunction");
  field("function", of.function);
  field("file", of.file);
  field("line", of.line, "of its `def`");
  field("step_ms", of.step_ms, "in it and what it calls, without waits for the GPU");
  field("own_ms", of.own_ms, "without what it calls, other than PyTorch's and Python's own");
  field("lines", of.lines, "its most expensive, if `run` sampled them");
}

template <typename List>
void list_fields(List& field, const SlowStep& of) {
  field.of_type("SlowStep");
  field("number", of.number);
  field("step_ms", of.step_ms);
  field("phase", of.phase, "that took most of it");
  field("place", or_null(of.place));
  list_file_and_line(field, of.place);
}

template <typename List>
void list_fields(List& field, const Diagnosis& of) {
  field.of_type("Diagnosis");
  field("id", of.id);
  field("evidence", of.evidence);
  field("place", or_null(of.place), "in the user's code");
  list_file_and_line(field, of.place);
  field("cost_ms", of.cost_ms, "by how much the step shortens without it");
  field("how", of.how);
}

}  // namespace ridgeline
