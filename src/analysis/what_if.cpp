#include "analysis/what_if.h"

#include <fmt/core.h>

#include "analysis/advice.h"
#include "analysis/pictures.h"
#include "analysis/real_time.h"
#include "analysis/warnings.h"
#include "base/numbers.h"
#include "base/units.h"
#include "formats/output_file.h"
#include "replay/extract.h"
#include "replay/trace_writer.h"

namespace ridgeline {
namespace {

StepPrediction describe(const Program& program, const Replay& replay, const Machine& machine,
                        const Workload& workload) {
  const VerdictEvidence evidence = gather_evidence(program, replay, machine, workload);
  return {replay.step_ms(), replay.step_ms_range(), judge(evidence), evidence.time,
          trace_critical_path(replay)};
}

ReplayCheck check_replay(const Workload& workload, const Machine& machine) {
  const Program recording = extract_recording(workload);
  double stalled_ns = 0;
  for (const Op& op : recording.ops) {
    for (const Action& action : op.actions)
      stalled_ns += action.kind == Action::Kind::kStall ? action.gpu_ns : 0;
  }
  return {whole_span(workload.timeline).duration_ns() / kNsPerMs,
          Schedule(lower(recording, machine), 0, 1).end_ns() / kNsPerMs, stalled_ns / kNsPerMs};
}

void note_assumptions(WhatIf& result, const Replay& after, bool is_pinned) {
  result.assumptions.emplace_back(
      is_pinned ? "Times are scaled so that the step before is the measured one."
                : "The profiler's cost is estimated. Give --step-ms to pin it.");
  if (after.throttle() > 1.02) {
    result.assumptions.push_back(
        fmt::format("The power limit slows matrix kernels by {} over a long run.",
                    format_percent(after.throttle() - 1)));
  }
  if (result.before.time.communication_ms > 0) {
    result.assumptions.emplace_back(
        "Collectives take as long as recorded, waiting for other ranks included.");
  }
}

}  // namespace

WhatIf predict(const Timeline& timeline, std::span<const FixChoice> fixes, const Changes& changes,
               const Question& question) {
  const Workload workload(timeline);
  const Machine machine = machine_of(workload, question);
  WhatIf result{
      .path = timeline.path, .batch_scale = changes.batch_scale, .basis = basis_of(machine)};
  result.warnings = reading_warnings(timeline, Harm::kLost);

  Program program = real_step(workload, machine, question.step_ms);
  result.before = describe(program, Replay(program, machine), machine, workload);
  const std::optional<MeasuredStep> measured = measured_step(timeline, question.step_ms);
  if (measured) {
    result.before.step_ms = measured->ms;
    result.before.step_ms_range = measured->range;
  }

  const auto pictures =
      question.draws_pictures ? std::make_shared<Pictures>(workload, machine) : nullptr;
  if (pictures) pictures->draw({}, program, machine, workload);
  if (changes.batch_scale != 1) {
    result.assumptions.push_back(scale_batch(program, changes.batch_scale, machine).assumption);
  }
  for (const FixChoice& choice : fixes) {
    const Outcome outcome = apply_fix(choice, program, machine, timeline);
    if (outcome.status != Outcome::Status::kApplied) {
      result.declined.push_back(
          {std::string(choice.fix->id), outcome.text, outcome.status == Outcome::Status::kBlocked});
    }
    if (!outcome.changed_program()) continue;
    result.applied.push_back(describe_fix(*choice.fix, outcome));
    if (!outcome.assumption.empty()) result.assumptions.push_back(outcome.assumption);
  }
  const Replay after(program, machine);
  const bool is_unchanged = result.applied.empty() && changes.batch_scale == 1;
  result.after = is_unchanged ? result.before : describe(program, after, machine, workload);
  if (pictures && !is_unchanged) pictures->draw({"after"}, program, machine, workload);
  result.pictures = pictures;
  note_assumptions(result, after, measured.has_value());

  if (changes.check_replay) result.replay_check = check_replay(workload, machine);
  if (!changes.trace_out.empty())
    write_file(changes.trace_out, write_trace(after.graph(), after.schedule(), machine.gpu));
  return result;
}

}  // namespace ridgeline
