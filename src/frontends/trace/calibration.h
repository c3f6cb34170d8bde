#pragma once

#include <optional>

#include "program/program.h"
#include "sim/op_time.h"

namespace ridgeline {

struct Timing {
  double step_ms = 0;
  std::optional<double> model_call_ms;  // on the host, in `generate`
  bool must_fit = false;
};

/// Moves the program's times until its step is the measured one: the host's or the GPU's, by which
/// of them limits it. Throws `Error` if it must fit and cannot.
void calibrate(Program& program, const Machine& machine, const Timing& timing);

}  // namespace ridgeline
