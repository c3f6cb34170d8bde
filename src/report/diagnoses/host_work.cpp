#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "job/replanning.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::host_work {
namespace {

bool is_between_steps(const Op& op, const Program& program) {
  const auto first_kernel = std::ranges::find_if(program.ops, &Op::launches);
  return &op <= std::to_address(first_kernel) || &op == &program.ops.back();
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const std::optional<Removal> found =
      remove_actions(job, replay, [](const Op& op, const Action& action) {
        return action.kind == Action::Kind::kOwnWork && !is_replanned(op);
      });
  if (!found) return std::nullopt;
  Symptom symptom{
      .cost_ms = found->saved_ms,
      .evidence = fmt::format("the CPU works for {} per step without launching any GPU work",
                              format_ms(found->host_ms)),
      .place = found->origin->describe(),
      .how =
          HowTo(AdviceKind::kMoveHostWork, "Do that work once, in loader workers, or on the GPU."),
      .bound = job.facts.is_one_step ? "unknown" : "launch",
      .why_idle = " during long pauses on the CPU" + found->in_brackets() +
                  ". If they are compiling or first use, record after a warm-up."};
  const bool is_at_edge = is_between_steps(*found->culprit, job.program);
  if (!symptom.place.empty()) {
    symptom.bound = is_at_edge ? "input" : "host";
    symptom.why_idle = " while the CPU runs the job's own code (" + symptom.place + ").";
  } else if (!job.facts.is_one_step && is_at_edge) {
    symptom.bound = "input";
    symptom.why_idle = " while the CPU works between steps, probably preparing input.";
  }
  return symptom;
}

}  // namespace

const Detector kDetector{"host-work", detect};

}  // namespace ridgeline::diagnoses::host_work
