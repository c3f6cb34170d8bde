#pragma once

// Whether two versions of a job compute the same.
//
// Training amplifies rounding, often until two sound runs share no digit. So no fixed tolerance can
// be both safe and sharp. Where the two differ by more than rounding alone would, the base is run
// once more as a control, with a rounding error in its weights from the step at which they parted.
//
//     step      1 ... 40   41     42     ...  90     91 ...
//     edit      0     0    1e-7   3e-7        0.004  0.02
//     control   0     0    8e-6   2e-5        0.1    0.2      the horizon is step 90
//
// Up to the horizon, each value may differ by a few times what the control's does. Beyond it only
// levels are compared, and what the weights do not decide: the data, the settings and the length.

#include <span>

#include "search/verify/check_notes.h"

namespace ridgeline {

/// A relative error that the weights are given.
struct Nudge {
  double error = 0;
  size_t after_steps = 0;
};

using RunNotes = std::span<const CheckNotes>;

/// `control` may be empty. Throws `Error` if nothing that the job computes could be compared.
Agreement agreement_of(RunNotes base, RunNotes edited, RunNotes control, bool keeps_precision);

/// For the control, if one could explain a difference.
std::optional<Nudge> nudge_to_explain(const Agreement& agreement, RunNotes base, RunNotes edited);

}  // namespace ridgeline
