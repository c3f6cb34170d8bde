#include "predict/advice.h"

#include "predict/combiner.h"

namespace ridgeline {
namespace {

constexpr double kWorthIt = 0.04;  // of the step, for a fix alone

using Status = RewriteResult::Status;

void try_each(const Job& job, std::span<const FixChoice> choices, Report& report) {
  Job changed;  // kept from fix to fix, so that a copy can reuse its memory
  for (const auto& [fix, amount] : choices) {
    changed = job;
    const RewriteResult outcome = apply_fix({fix, amount}, changed);
    if (outcome.status == Status::kBlocked || outcome.status == Status::kCannotTell) {
      report.declined.push_back(
          {std::string(fix->id), outcome.text, outcome.status == Status::kBlocked});
    }
    if (outcome.status != Status::kApplied) continue;
    const Replay replay(changed.program, changed.machine);
    report.fixes.push_back({describe_fix(*fix, outcome), replay.step_ms(), replay.step_ms_range(),
                            fix->is_well_known});
  }
}

}  // namespace

Advice describe_fix(const Fix& fix, const RewriteResult& outcome) {
  const char* numerics = outcome.is_lossy ? "lossy" : fix.changes_numerics() ? "rounding" : "same";
  return {std::string(fix.id),
          outcome.text,
          outcome.how.text,
          numerics,
          outcome.assumption,
          std::string(fix.recipe),
          name_of(outcome.basis),
          outcome.place,
          std::string(outcome.applier_declines),
          outcome.how.tag};
}

void rank_fixes(Report& report) {
  std::vector<RankedFix>& fixes = report.fixes;
  std::stable_sort(fixes.begin(), fixes.end(),
                   [](auto& a, auto& b) { return a.step_ms < b.step_ms; });
  const auto small = std::partition_point(fixes.begin(), fixes.end(), [&](const RankedFix& fix) {
    return fix.step_ms <= report.step.real_ms * (1 - kWorthIt);
  });
  report.not_worth_it.assign(small, fixes.end());
  fixes.erase(small, fixes.end());
}

void advise(const Job& job, Report& report) {
  std::vector<FixChoice> every_fix;
  for (const Fix* fix : all_fixes()) {
    if (!fix->trades_time()) every_fix.push_back({fix});
  }
  try_each(job, every_fix, report);
  rank_fixes(report);

  report.combination = Combiner(job).best(every_fix);
  if (report.combination && report.combination->step_ms > report.step.real_ms * (1 - kWorthIt))
    report.combination.reset();

  Basis basis = basis_of(job);
  for (const RankedFix& fix : report.fixes) basis = weakest(basis, basis_named(fix.basis));
  for (const Advice& fix : report.combination.value_or(Combination()).fixes)
    basis = weakest(basis, basis_named(fix.basis));
  report.basis = name_of(basis);
}

}  // namespace ridgeline
