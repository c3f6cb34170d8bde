#include "machine/simulator/op_time.h"

#include "base/numbers.h"

namespace ridgeline {
namespace {

/// Whether a launch only serves a matrix op: a change of layout, a memset, a sum of partial
/// results.
bool is_helper(const Op& op, const Action& launch) {
  const OpClass kernel = launch.traits.op_class;
  return is_matrix_class(op.work->op_class) && op.measured_work && kernel != OpClass::kOther &&
         !is_matrix_class(kernel);
}

/// A helper streams the op's operands, mostly element by element.
double helper_scale(const Work& before, const Work& after) {
  const double elements = share(after.elements(), before.elements());
  return (elements + share(after.bytes(), before.bytes())) / 2;
}

}  // namespace

std::vector<Estimate> time_launches(const Op& op, const Machine& machine) {
  const bool is_changed = op.work != op.measured_work && op.work->is_modelled() && machine.gpu;
  double main_ns = 0;
  double main_kernels = 0;
  for (const Action& action : op.actions) {
    if (!is_changed || action.kind != Action::Kind::kLaunch || is_helper(op, action)) continue;
    main_ns += action.gpu_ns;
    ++main_kernels;
  }
  Estimate main;
  if (main_kernels > 0) {
    main = op.measured_work
               ? retime(*op.measured_work, main_ns, *op.work, main_kernels, *machine.gpu,
                        machine.constants)
               : time_new_work(*op.work, main_kernels, *machine.gpu, machine.constants);
  }

  std::vector<Estimate> times;
  for (const Action& action : op.actions) {
    if (action.kind != Action::Kind::kLaunch) continue;
    Estimate time{action.gpu_ns};
    if (is_changed && is_helper(op, action)) {
      const double floor_ns = std::min(action.gpu_ns, 2 * machine.constants.kernel_floor_ns);
      time.ns = floor_ns + (action.gpu_ns - floor_ns) * helper_scale(*op.measured_work, *op.work);
    } else if (is_changed) {
      const double part = main_ns > 0 ? action.gpu_ns / main_ns : 1 / main_kernels;
      time = {main.ns * part, main.uncertainty_ns * part};
    }
    time.ns *= action.time_scale;
    time.uncertainty_ns = std::max(time.uncertainty_ns * action.time_scale,
                                   std::max(kMeasuredUncertainty, action.uncertainty) * time.ns);
    times.push_back(time);
  }
  return times;
}

}  // namespace ridgeline
