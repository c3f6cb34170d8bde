#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "machine/cost/activity.h"
#include "machine/cost/constants.h"
#include "machine/hardware/rates.h"
#include "machine/simulator/op_time.h"
#include "predict/levers/levers.h"

namespace ridgeline {
namespace {

constexpr double kHandOverNs = 2000;

double weight_bytes(const Work& work) {
  return sum_over(work.reads,
                  [](const Operand& read) { return read.is_weight ? read.bytes() : 0; });
}

/// Moves an op to another unit, if it is faster there.
bool offload(Op& op, const Machine& machine, double flop, double tops, double pj_op, double bytes) {
  const Gpu gpu = with_watts(*machine.gpu, machine.family());
  const double memory_ns = bytes / memory_bytes_per_ns(gpu);
  const double there_ns =
      kHandOverNs + std::max(flop / tops / 1e3, memory_ns / machine.constants.bandwidth_efficiency);
  const std::vector<Estimate> times = time_launches(op, machine);
  const double here_ns = sum_over(times, [](const Estimate& time) { return time.ns; });
  if (there_ns >= here_ns) return false;
  const auto activity = std::make_shared<Activity>(Activity{
      .time_ns = there_ns, .other_j = flop * pj_op / 1e12 + gpu.memory_w * memory_ns / 1e9});
  for (Action& action : op.actions) {
    action.time_scale *= there_ns / here_ns;
    action.uncertainty = kOffloadUncertainty;
    action.activity = activity;
  }
  return true;
}

}  // namespace

std::vector<std::string> offload_matmuls(Job& job) {
  Program& program = job.program;
  const Machine& machine = job.machine;
  const Gpu& gpu = *machine.gpu;
  const double density = gpu.event_density > 0 ? gpu.event_density : 1;
  // Training would have to write the cells again after every step.
  double free_weights = program.trains() ? 0 : gpu.analog_mib * kBytesPerMib;
  double analog = 0;
  double sparse = 0;
  for (Op& op : program.ops) {
    const Work& work = *op.work;
    if (!(op.is(OpClass::kGemm) || op.is(OpClass::kConvolution)) || weight_bytes(work) == 0)
      continue;
    const double weights = weight_bytes(work) / element_bytes(work.dtype);
    const double activation_bytes = work.bytes() - weight_bytes(work);
    if (gpu.analog_tops > 0 && weights <= free_weights &&
        offload(op, machine, work.flop, gpu.analog_tops, gpu.analog_pj_op, activation_bytes)) {
      free_weights -= weights;
      ++analog;
    } else if (gpu.event_tops > 0 && op.pass == Pass::kForward) {
      // A row of weights is fetched if any sample of the batch is active in it.
      const double rows_used = 1 - std::pow(1 - density, std::max(1.0, work.matmul.m));
      sparse += offload(op, machine, work.flop * density, gpu.event_tops, gpu.event_pj_op,
                        activation_bytes + rows_used * weight_bytes(work))
                    ? 1
                    : 0;
    }
  }
  std::vector<std::string> assumptions;
  if (gpu.analog_tops > 0)
    assumptions.push_back(
        fmt::format("The analog unit takes {}. It holds a weight in a byte, in inference only; its "
                    "noise is taken to do no harm.",
                    format_count(analog, "matmul")));
  if (gpu.event_tops > 0)
    assumptions.push_back(
        fmt::format("The event-driven unit takes {}, whose inputs are taken to be {} dense.",
                    format_count(sparse, "matmul"), format_percent(density)));
  return assumptions;
}

}  // namespace ridgeline
