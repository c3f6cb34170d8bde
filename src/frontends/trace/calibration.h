#pragma once

#include <cmath>
#include <optional>

#include "job/program/program.h"
#include "machine/simulator/op_time.h"

namespace ridgeline {

struct Timing {
  double step_ms = 0;
  std::optional<double> model_call_ms;  // on the host, in `generate`
  bool must_fit = false;
  double profiled_ms = HUGE_VAL;  // the most that the profiled steps could account for
};

/// Moves the program's times until its step is the measured one: the host's or the GPU's, by which
/// of them limits it. A step far longer than the profiled ones holds something that they do not
/// show, and that part is kept apart as unexplained. The ops' host times can then be quoted as they
/// are. Throws `Error` if it must fit and cannot.
void calibrate(Program& program, const Machine& machine, const Timing& timing);

/// Scales the op's host time, but for what has been timed.
void scale_untimed(Op& op, double scale);

/// The step with a host that takes no time, but for what has been timed.
double gpu_bound_ms(Program program, const Machine& machine);

}  // namespace ridgeline
