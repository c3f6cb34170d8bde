#include "analysis/advice.h"

namespace ridgeline {
namespace {

constexpr double kWorthIt = 0.04;      // of the step, for a fix alone
constexpr double kWorthAdding = 0.02;  // for one more fix in a combination

using Status = Outcome::Status;

class Combiner {
 public:
  Combiner(const Program& program, const Machine& machine, const Timeline& timeline)
      : program_(program), machine_(machine), timeline_(timeline) {}

  /// Starts from every fix, and leaves out each that the rest do as well without. Adding them one
  /// by one would miss pairs such as amp and cuda-graphs, where neither pays alone.
  std::optional<Combination> best() const {
    std::vector<const Fix*> fixes;
    for (const Fix& fix : all_fixes()) fixes.push_back(&fix);
    Trial best = attempt(fixes);
    const std::vector<const Fix*> last_first(best.fixes.rbegin(), best.fixes.rend());
    for (const Fix* fix : last_first) {
      fixes = best.fixes;
      if (std::erase(fixes, fix) == 0) continue;
      Trial fewer = attempt(fixes);
      if (fewer.step_ms <= best.step_ms * (1 + kWorthAdding)) best = std::move(fewer);
    }
    if (best.fixes.empty()) return std::nullopt;
    return Combination{std::move(best.advice), best.step_ms,
                       Replay(best.program, machine_).step_ms_range()};
  }

 private:
  struct Trial {
    Program program;
    std::vector<const Fix*> fixes;
    std::vector<FixAdvice> advice;
    double step_ms = 0;
  };

  /// Applies those of the fixes that apply, and are neither blocked nor lossy.
  Trial attempt(std::vector<const Fix*> fixes) const {
    Trial trial{program_};
    for (const Fix* fix : fixes) {
      const Outcome outcome = apply_fix({fix}, trial.program, machine_, timeline_);
      if (outcome.status == Status::kBlocked || outcome.is_lossy) {
        std::erase(fixes, fix);
        return attempt(std::move(fixes));
      }
      if (outcome.status != Status::kApplied) continue;
      trial.fixes.push_back(fix);
      trial.advice.push_back(describe_fix(*fix, outcome));
    }
    trial.step_ms = Replay(trial.program, machine_).step_ms();
    return trial;
  }

  const Program& program_;
  const Machine& machine_;
  const Timeline& timeline_;
};

}  // namespace

FixAdvice describe_fix(const Fix& fix, const Outcome& outcome) {
  const char* numerics = outcome.is_lossy ? "lossy" : fix.changes_numerics ? "rounding" : "same";
  return {std::string(fix.id), outcome.text, outcome.how, numerics, outcome.assumption};
}

void advise(const Program& program, const Machine& machine, const Timeline& timeline,
            Report& report) {
  for (const Fix& fix : all_fixes()) {
    Program changed = program;
    const Outcome outcome = apply_fix({&fix}, changed, machine, timeline);
    if (outcome.status == Status::kBlocked || outcome.status == Status::kCannotTell) {
      report.declined.push_back(
          {std::string(fix.id), outcome.text, outcome.status == Status::kBlocked});
    }
    if (outcome.status != Status::kApplied) continue;
    const Replay replay(changed, machine);
    const RankedFix ranked{describe_fix(fix, outcome), replay.step_ms(), replay.step_ms_range()};
    (ranked.step_ms <= report.step.real_ms * (1 - kWorthIt) ? report.fixes : report.not_worth_it)
        .push_back(ranked);
  }
  for (std::vector<RankedFix>* list : {&report.fixes, &report.not_worth_it}) {
    std::stable_sort(list->begin(), list->end(),
                     [](auto& a, auto& b) { return a.step_ms < b.step_ms; });
  }
  report.combination = Combiner(program, machine, timeline).best();
  if (report.combination && report.combination->step_ms > report.step.real_ms * (1 - kWorthIt))
    report.combination.reset();
}

}  // namespace ridgeline
