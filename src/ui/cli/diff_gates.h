#pragma once

#include <fmt/core.h>

#include <optional>

#include "base/units.h"
#include "report/results/unsound_diff.h"
#include "ridgeline/error.h"
#include "ui/cli/commands.h"
#include "ui/cli/console.h"

namespace ridgeline::cli {

/// The limits that make `diff` a check in CI.
class DiffGates {
 public:
  /// Throws `Error` if a limit cannot be read.
  explicit DiffGates(const DiffFlags& flags) : flags_(flags) {
    if (!flags.fail_over.empty()) step_ = parse_percent("--fail-over", flags.fail_over);
    if (!flags.fail_over_memory.empty())
      memory_ = parse_percent("--fail-over-memory", flags.fail_over_memory);
    if (flags.budget_ms && *flags.budget_ms <= 0) throw Error("--max-ms takes a positive number.");
  }

  /// Names every limit that is passed. Throws `Error` if one cannot be checked.
  bool pass(const Diff& diff) const {
    if (const Note* fault = why_unsound(diff);
        fault != nullptr && (step_ || memory_ || flags_.budget_ms))
      throw Error("the gate cannot be checked. " + fault->message);
    const bool is_as_fast = !step_ || passes_step(diff);
    const bool is_as_small = !memory_ || passes_memory(diff);
    const bool is_in_budget = !flags_.budget_ms || passes_budget(diff.after);
    return is_as_fast && is_as_small && is_in_budget;
  }

 private:
  /// Beyond the noise that any host makes, a pass would say nothing.
  void refuse_blind_pass(const Diff& diff) const {
    constexpr double kMaxUsualNoise = 0.25;
    const bool has_baselines = !flags_.baselines.empty();
    if (diff.is_significant || diff.noise_fraction <= std::max(kMaxUsualNoise, 2 * *step_) ||
        (diff.change_fraction <= *step_ && !has_baselines))
      return;
    throw Error(fmt::format("the gate cannot be checked, as the noise of {} is far over {}. {}",
                            format_percent(diff.noise_fraction), flags_.fail_over,
                            has_baselines
                                ? "Give baselines that are runs of one job on one kind of machine."
                                : "Record both with `ridgeline run`, on a quiet machine."));
  }

  bool passes_step(const Diff& diff) const {
    refuse_blind_pass(diff);
    if (diff.change_fraction <= *step_) {
      if (diff.noise_fraction > *step_)
        say(fmt::format("the noise is {}, so a step that is {} longer could pass unseen.",
                        format_percent(diff.noise_fraction), flags_.fail_over));
      return true;
    }
    say(fmt::format("the step is {} longer, which is over {}{}.",
                    format_percent(diff.change_fraction), flags_.fail_over,
                    diff.is_significant
                        ? ""
                        : " but within the noise. To narrow that, record with `ridgeline run`"));
    return !diff.is_significant;
  }

  bool passes_memory(const Diff& diff) const {
    for (const DiffSide* side : {&diff.before, &diff.after}) {
      if (side->peak_mib.value_or(0) <= 0)
        throw Error(side->path +
                    ": it has no peak memory for --fail-over-memory to check. Record it with "
                    "`ridgeline run`.");
    }
    const double growth = *diff.after.peak_mib / *diff.before.peak_mib - 1;
    if (growth <= *memory_) return true;
    say(fmt::format("peak memory is {} higher, which is over {}.", format_percent(growth),
                    flags_.fail_over_memory));
    return false;
  }

  bool passes_budget(const DiffSide& side) const {
    if (side.step_ms <= *flags_.budget_ms) return true;
    const bool is_sure = side.step_ms_range.low > *flags_.budget_ms;
    say(fmt::format("the step takes {}, which is over {}{}.", format_ms(side.step_ms),
                    format_ms(*flags_.budget_ms), is_sure ? "" : " but within its range"));
    return !is_sure;
  }

  const DiffFlags& flags_;
  std::optional<double> step_;
  std::optional<double> memory_;
};

}  // namespace ridgeline::cli
