#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::zeroed_gradients {
namespace {

bool zeroes(const Op& op) {
  return op.pass != Pass::kBackward && op.launches() &&
         is_one_of(op.called, {"aten::zero_", "aten::_foreach_zero_"});
}

/// A gradient that is None is simply kept. One that is zero must be added to.
std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const auto adds = [](const Op& op) {
    return op.name == "aten::add_" && op.launches() && op.called.ends_with("AccumulateGrad");
  };
  const double stored = tally(job.program, [](const Op& op) { return op.stores_gradient; }).ops;
  const double added = tally(job.program, adds).ops;
  // One op may zero a whole list of gradients, which only its shapes show.
  const auto elements_of = [&](auto test) {
    return sum_over(job.program.ops,
                    [&](const Op& op) { return test(op) ? op.work->elements() : 0; });
  };
  const double added_elements = elements_of(adds);
  const bool zeroes_all = tally(job.program, zeroes).ops >= added ||
                          (added_elements > 0 && elements_of(zeroes) >= added_elements);
  // With fewer zeros than sums, it accumulates on purpose. DDP's buckets need their zeros.
  if (added == 0 || added < stored || !zeroes_all || job.program.world_size > 1 ||
      job.program.steps_per_update > 1)
    return std::nullopt;
  Program dropped = job.program;
  for (Op& op : dropped.ops) {
    if (adds(op) || zeroes(op)) op.drop();
  }
  return Symptom{.cost_ms = saving_ms(job, replay, dropped),
                 .evidence = fmt::format("{} are filled with zeros in each step, and then added to",
                                         format_count(added, "gradient")),
                 .place = place_of(job.program, zeroes),
                 .how = "Call optimizer.zero_grad(set_to_none=True)."};
}

}  // namespace

const Detector kDetector{"zeroed-gradients", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::zeroed_gradients
