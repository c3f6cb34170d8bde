#include "report/diagnoses/removal.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {

double saving_ms(const Job& job, const Replay& replay, const Program& changed) {
  return replay.step_ms() - Replay(changed, job.machine).step_ms();
}

double saving_ms(const Job& job, const Replay& replay, const Fix& fix) {
  Job changed = job;
  return apply_fix({&fix}, changed).changed_program() ? saving_ms(job, replay, changed.program) : 0;
}

Symptom fixed_by(const Job& job, const Replay& replay, Program changed) {
  const double cost_ms = saving_ms(job, replay, changed);
  return {.cost_ms = cost_ms, .fixed = std::move(changed)};
}

Program without(Program program, Overhead overhead) {
  for (Op& op : program.ops)
    std::erase_if(op.actions,
                  [overhead](const Action& action) { return action.overhead == overhead; });
  std::erase_if(program.pauses,
                [overhead](const Pause& pause) { return pause.overhead == overhead; });
  return program;
}

std::optional<Symptom> symptom_of_overhead(const Job& job, const Replay& replay, Overhead overhead,
                                           std::optional<Pause::Kind> kind) {
  const Origin* origin = nullptr;
  double max_ns = -1;
  const auto weigh = [&](double ns, const Origin* own) {
    if (ns > max_ns) std::tie(max_ns, origin) = std::pair(ns, own);
  };
  for (const Op& op : job.program.ops) {
    for (const Action& action : op.actions) {
      if (action.overhead == overhead)
        weigh(action.host_ns, action.origin->file.empty() ? op.origin : action.origin);
    }
  }
  for (const Pause& pause : job.program.pauses) {
    if (pause.overhead == overhead || pause.kind == kind) weigh(pause.ns, pause.origin);
  }
  if (origin == nullptr) return std::nullopt;

  Program changed = without(job.program, overhead);
  std::erase_if(changed.pauses, [kind](const Pause& pause) { return pause.kind == kind; });
  Symptom symptom = fixed_by(job, replay, std::move(changed));
  symptom.place = origin->describe();
  symptom.bound = "host";
  return symptom;
}

std::string how_often(const Program& program, Overhead overhead) {
  const auto pause = std::ranges::find(program.pauses, overhead, &Pause::overhead);
  if (pause == program.pauses.end() || pause->slow_steps == pause->all_steps) return "";
  return fmt::format(" in {:g} of {:g} steps", pause->slow_steps, pause->all_steps);
}

std::optional<Removal> remove_actions(const Job& job, const Replay& replay,
                                      const ActionTest& test) {
  Removal removal;
  double max_ns = -1;
  for (const Op& op : job.program.ops) {
    for (const Action& action : op.actions) {
      if (!test(op, action)) continue;
      ++removal.actions;
      if (removal.ops.empty() || removal.ops.back() != &op) removal.ops.push_back(&op);
      removal.host_ms += action.host_ns / kNsPerMs;
      if (action.host_ns <= max_ns) continue;
      max_ns = action.host_ns;
      removal.culprit = &op;
      removal.origin = action.origin;
    }
  }
  if (removal.culprit == nullptr) return std::nullopt;

  Program rest = job.program;
  for (size_t i = 0; i < rest.ops.size(); ++i) {
    std::erase_if(rest.ops[i].actions,
                  [&](const Action& action) { return test(job.program.ops[i], action); });
  }
  // Loader workers set the pace only while something waits for them.
  if (!any_in(rest.ops, [](const Op& op) { return op.has(Action::Kind::kLoad); }))
    rest.loader.period_ns = 0;
  removal.saved_ms = saving_ms(job, replay, rest);
  return removal;
}

}  // namespace ridgeline
