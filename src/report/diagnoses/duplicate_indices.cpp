#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::duplicate_indices {
namespace {

bool adds_in_turn(const Action& action) {
  return contains(action.name, "indexing_backward_kernel");
}

/// The backward pass of table[indices] gives all equal indices to one warp. With few of them, it
/// takes about as long as the look-up did.
std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  constexpr double kFarLonger = 10;
  constexpr double kTimesTheLookUp = 2;
  const auto scatters = [](const Op& op) {
    return op.sequence != kNone && any_in(op.actions, adds_in_turn);
  };
  if (!any_in(job.program.ops, scatters)) return std::nullopt;
  std::unordered_map<uint32_t, double> look_up_ns;  // by sequence number
  Program spread = job.program;
  double worst = 0;
  for (Op& op : spread.ops) {
    if (op.name == "aten::index") look_up_ns.try_emplace(op.sequence, op.gpu_ns());
    if (!scatters(op) || !look_up_ns.contains(op.sequence)) continue;
    for (Action& action : op.actions) {
      const double ratio = share(action.gpu_ns, look_up_ns[op.sequence]);
      if (!adds_in_turn(action) || ratio < kFarLonger) continue;
      worst = std::max(worst, ratio);
      action.time_scale *= kTimesTheLookUp / ratio;
    }
  }
  if (worst == 0) return std::nullopt;
  return Symptom{
      .cost_ms = saving_ms(job, replay, spread),
      .evidence = fmt::format("the backward pass of table[indices] takes {} times as long as the "
                              "look-up, since it adds up repeated indices one after another",
                              format_count(worst)),
      .place = place_of(job.program, scatters),
      .how = "Use F.embedding(indices, table) or table.index_select(0, indices)."};
}

}  // namespace

const Detector kDetector{"duplicate-indices", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::duplicate_indices
