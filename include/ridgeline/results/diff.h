#pragma once

#include "ridgeline/results/report.h"

namespace ridgeline {

struct DiffSide {
  std::string path;
  std::string gpu;
  double step_ms = 0;
  Range step_ms_range;
  bool is_measured = false;
  double kernels = 0;
  std::optional<double> energy_j;
  std::optional<double> peak_mib;
  Verdict verdict;
  TimeSplit time;
};

/// A part of the real step that changed.
struct Cause {
  std::string kind;  // "op", "kernel", "idle" or "class"
  std::string name;
  std::string op_class;
  double before_ms = 0;
  double after_ms = 0;
  // Where some ops took the place of others: those that went, and those that came.
  std::vector<std::string> before;
  std::vector<std::string> after;
};

struct Diff {
  DiffSide before;
  DiffSide after;
  double change_fraction = 0;  // 0.1: a tenth longer
  double noise_fraction = 0;
  bool is_significant = false;
  std::vector<Cause> causes;  // largest first
  std::vector<Cause> classes;
  std::vector<Note> warnings;
  std::shared_ptr<const TimelineViews> views;
  std::vector<Cause> modules;
  std::vector<Cause> sources;
  std::vector<Cause> phases;
};

}  // namespace ridgeline
