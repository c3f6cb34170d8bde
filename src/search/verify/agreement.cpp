#include "search/verify/agreement.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "ridgeline/error.h"
#include "search/verify/gaps.h"

namespace ridgeline {
namespace {

using ByRounding = std::array<double, 3>;  // for fp32, for tf32 and fp16, and for bf16

enum class Role : uint8_t {
  kChoice,  // the weights seldom decide it, so it is compared in every step
  kValue,   // it follows from the weights
  kLevel,   // a value that is one number, whose level outlasts the horizon
};

struct Rule {
  std::string_view quantity;
  Role role;
  ByRounding floors;  // what rounding may do to it in one step
};

/// Causes come before their effects, so that the first fault of a step is the telling one.
constexpr std::array kRules{
    Rule{"inputs", Role::kChoice, {1e-4, 2e-3, 0.01}},
    Rule{"dropout", Role::kChoice, {1e-6, 1e-6, 1e-6}},
    Rule{"optimiser settings", Role::kChoice, {1e-5, 1e-5, 1e-5}},
    Rule{"evaluations", Role::kChoice, {0, 0, 0}},
    Rule{"outputs", Role::kValue, {1e-3, 0.01, 0.05}},
    Rule{"losses", Role::kLevel, {1e-3, 5e-3, 0.02}},
    Rule{"gradient norms", Role::kLevel, {5e-3, 0.02, 0.1}},
    Rule{"gradients", Role::kValue, {0.01, 0.05, 0.15}},
    Rule{"update norms", Role::kLevel, {5e-3, 0.02, 0.1}},
    Rule{"updates", Role::kValue, {0.02, 0.1, 0.25}},
    Rule{"other state", Role::kValue, {0.01, 0.02, 0.1}},
    Rule{"saved tensors", Role::kValue, {1e-3, 0.01, 0.05}},
    Rule{"printed metrics", Role::kValue, {0.02, 0.02, 0.02}},
};

/// Well above a rounding error, so that the control parts from the base before a sound edit does.
constexpr ByRounding kNudges{0x1p-17, 0x1p-9, 0x1p-8};
constexpr double kControlMargin = 4;
constexpr size_t kLookAhead = 3;  // steps, since one number of the control may be small by luck
constexpr double kUselessTolerance = 0.5;
constexpr double kPartedDirections = 0.1;
constexpr size_t kMinValueSteps = 4;
constexpr double kInputJump = 0.01;
constexpr double kSameMetrics = 1e-5;  // of losses, beyond which a count of right answers may flip
constexpr size_t kLevelSteps = 25;
constexpr size_t kMinLevelSteps = 8;
constexpr double kFirstLevelFloor = 0.05;
constexpr double kLevelFloor = 1;

size_t rounding_of(std::string_view precision) {
  return precision == "bf16" ? 2 : precision == "fp32" ? 0 : 1;
}

std::string coarsest_in(RunNotes run) {
  return std::ranges::max(run, {}, [](const CheckNotes& of) { return rounding_of(of.precision); })
      .precision;
}

size_t first_parting(const Gaps& gaps) {
  size_t first = SIZE_MAX;
  for (const Rule& rule : kRules) first = std::min(first, gaps.first_above(rule.quantity, kNoGap));
  return first;
}

/// The gaps between the medians of each few steps, against the smaller, so that 1 is twice as
/// large.
std::vector<Gap> levels_of(const std::vector<Gap>& gaps, size_t first_step) {
  constexpr double kShareOfUsual = 0.25;  // so that a level near zero is not held to its own size
  std::vector<Gap> levels;
  std::vector<double> own;
  std::vector<double> theirs;
  double total = 0;
  for (size_t i = 0; i < gaps.size(); ++i) {
    const Gap& gap = gaps[i];
    if (!std::isfinite(gap.base)) continue;
    total += std::abs(gap.base);
    if (gap.step < first_step) continue;
    own.push_back(gap.base);
    theirs.push_back(std::isfinite(gap.other) ? gap.other : 0);
    if (own.size() < (i + 1 == gaps.size() ? kMinLevelSteps : kLevelSteps)) continue;
    const double before = median(std::exchange(own, {}));
    const double after = median(std::exchange(theirs, {}));
    const double usual = total / static_cast<double>(i + 1);
    const double size = std::min(std::abs(before), std::abs(after)) + kShareOfUsual * usual;
    levels.push_back({gap.step, share(std::abs(after - before), size), before, after});
  }
  return levels;
}

std::string shown_share(double fraction) { return fmt::format("{:.3g}%", 100 * fraction); }

/// Judges one process of the job.
class Judge {
 public:
  Judge(const CheckNotes& base, const CheckNotes& edited, const CheckNotes* control,
        size_t rounding)
      : base_(base),
        edited_(edited),
        control_(control),
        gaps_(base, edited),
        own_(control != nullptr ? Gaps(base, *control) : Gaps()),
        rounding_(rounding) {}

  Agreement judge() && {
    find_horizon();
    result_.steps = gaps_.steps;
    result_.value_steps = std::min(horizon_, gaps_.steps);
    result_.reached_end = base_.has_exited && edited_.has_exited;
    for (const Rule& rule : kRules) {
      for (const auto& [name, gaps] : gaps_.series) {
        if (quantity_of(name) == rule.quantity) check_series(rule, name, gaps);
      }
    }
    if (result_.fault) {
      explain_fault();
    } else {
      check_whole_run();
    }
    result_.outcome = !result_.reason.empty()            ? Agreement::Outcome::kDifferent
                      : first_parting(gaps_) == SIZE_MAX ? Agreement::Outcome::kIdentical
                                                         : Agreement::Outcome::kWithinRounding;
    return std::move(result_);
  }

 private:
  void find_horizon() {
    if (control_ == nullptr) return;
    parted_ =
        own_.first_above(base_.steps.front().contains("gradient norms") ? "gradients" : "updates",
                         kPartedDirections);
    const size_t soonest = std::min(first_parting(gaps_), gaps_.steps) + kMinValueSteps;
    horizon_ =
        std::min(std::max(parted_, soonest), own_.steps < gaps_.steps ? own_.steps : SIZE_MAX);
    // The inputs of such a job leap apart at a step of their own, as when it samples a token or its
    // workers race.
    const size_t jump = own_.first_above("inputs", kInputJump);
    if (jump == SIZE_MAX || jump != own_.first_above("inputs", kNoGap)) return;
    horizon_ = std::min({horizon_, jump, gaps_.first_above("inputs", kInputJump)});
    has_loose_inputs_ = true;
  }

  /// Just past the last step in which the series is compared.
  size_t end_of(const Rule& rule, const std::vector<Gap>& gaps) const {
    if (rule.quantity == "inputs") {
      // An edit may move work into the model, or out of it.
      if (gaps.front().size > rule.floors[rounding_]) return 0;
      if (has_loose_inputs_ || own_.largest("inputs") > kNoGap) return horizon_;
    }
    if (rule.quantity == "printed metrics") {
      return std::min({horizon_, gaps_.first_above("losses", kSameMetrics),
                       gaps_.first_above("outputs", kSameMetrics)});
    }
    return rule.role == Role::kChoice ? SIZE_MAX : horizon_;
  }

  void check_series(const Rule& rule, const std::string& name, const std::vector<Gap>& gaps) {
    const size_t end = end_of(rule, gaps);
    const auto found = own_.series.find(name);
    const std::vector<Gap> own = found == own_.series.end() ? std::vector<Gap>() : found->second;
    double noise = rule.role == Role::kChoice && rule.quantity != "inputs" ? own_.largest(name) : 0;
    auto next = own.begin();
    for (const Gap& gap : gaps) {
      if (gap.step >= end) break;
      const size_t ahead = gap.step + (rule.role == Role::kValue ? 1 : kLookAhead);
      for (; next != own.end() && next->step <= ahead; ++next) noise = std::max(noise, next->size);
      // No gradient has yet met the corner of a ReLU.
      const bool is_smooth = gap.step == 0 && rounding_ == 0 && rule.quantity == "losses";
      // From there a few numbers of one control say little of how far a sound edit may stray.
      const bool is_chaotic = gap.step >= parted_ && gap.step > 0 && rule.role == Role::kLevel;
      const double floor = rule.floors[std::max<size_t>(rounding_, is_chaotic)];
      note(rule, name, gap, floor / (is_smooth ? 10 : 1) + kControlMargin * noise);
    }
    if (rule.role != Role::kLevel || horizon_ >= gaps_.steps) return;
    noise = 0;
    for (const Gap& level : levels_of(own, horizon_)) noise = std::max(noise, level.size);
    for (const Gap& level : levels_of(gaps, horizon_)) {
      const double floor =
          level.step < kLevelSteps && horizon_ == 0 ? kFirstLevelFloor : kLevelFloor;
      note(rule, "the level of " + name, level, floor + kControlMargin * noise);
    }
  }

  void note(const Rule& rule, const std::string& name, const Gap& gap, double tolerance) {
    const bool is_sharp = tolerance < kUselessTolerance;
    if (!is_sharp && !name.starts_with("the level")) return;
    has_compared_values_ |=
        is_sharp && (rule.role == Role::kLevel ||
                     is_one_of(rule.quantity, {"outputs", "gradients", "updates"}));
    const std::string label = name.substr(0, name.find(": #"));
    const Deviation deviation{label, gap.step + 1, gap.size > kNoGap ? gap.size : 0, tolerance};
    if (deviation.difference > tolerance &&
        (!result_.fault || deviation.step < result_.fault->step)) {
      result_.fault = deviation;
      fault_ = gap;
    }
    const Deviation summary{std::string(quantity_of(name)), deviation.step, deviation.difference,
                            tolerance};
    const auto nearest =
        std::ranges::find(result_.deviations, summary.quantity, &Deviation::quantity);
    if (nearest == result_.deviations.end()) {
      result_.deviations.push_back(summary);
    } else if (summary.difference * nearest->tolerance > nearest->difference * tolerance ||
               (tolerance == 0 && summary.difference > nearest->difference)) {
      *nearest = summary;
    }
  }

  void explain_fault() {
    const Deviation& fault = *result_.fault;
    const std::string_view quantity = quantity_of(fault.quantity);
    std::string what = fmt::format("{} differ by {}, where {} is allowed", quantity,
                                   shown_share(fault.difference), shown_share(fault.tolerance));
    if (quantity == "evaluations") {
      what = fault_.base > 0 ? "only the base evaluates the model" : "only the edit evaluates it";
    } else if (quantity == "dropout") {
      what = "the rates of dropout differ";
    } else if (is_one_of(quantity, {"optimiser settings", "printed metrics"})) {
      what = fmt::format("the {} {} is {:.6g}, and the base's is {:.6g}",
                         quantity == "printed metrics" ? "printed" : "optimiser's",
                         fault.quantity.substr(quantity.size() + 2), fault_.other, fault_.base);
    } else if (quantity.starts_with("the level")) {
      what = fmt::format("{} is {:.4g}, and the base's is {:.4g}", quantity, fault_.other,
                         fault_.base);
    } else if (!std::isfinite(fault.difference)) {
      what = fmt::format("only one of the two has finite {}", quantity);
    } else if (quantity == "other state") {
      what = "the buffers and untrained weights, such as running averages, move differently";
    }
    result_.reason = fmt::format("in step {} {}", fault.step, what);
    if (gaps_.first_above("first weights", kInputJump) <= fault_.step)
      result_.reason += ". The model starts from other weights";
    else if (quantity != "inputs" && gaps_.first_above("inputs", kInputJump) == fault_.step)
      result_.reason += ". The model is given other inputs";
  }

  void check_whole_run() {
    const auto saves = [](const CheckNotes& of) {
      return any_in(of.steps, [](const NotedStep& step) {
        return any_in(step, [](const auto& one) { return one.first.starts_with("saved"); });
      });
    };
    const bool has_own_length = control_ == nullptr || control_->items() == base_.items();
    const bool is_shorter = edited_.has_exited && edited_.items() < base_.items();
    const bool is_longer = base_.has_exited && edited_.items() > base_.items();
    if (has_own_length && (is_shorter || is_longer)) {
      result_.reason = fmt::format(
          "the {} ends after {}, and the {} goes on", is_shorter ? "edit" : "base",
          format_count((is_shorter ? edited_ : base_).items(), base_.trains ? "step" : "row"),
          is_shorter ? "base" : "edit");
    } else if (base_.trains != edited_.trains) {
      result_.reason = "only one of the two trains";
    } else if (result_.reached_end && saves(base_) && !saves(edited_)) {
      result_.reason = "the base saves tensors, and the edit never does";
    } else if (!has_compared_values_ && control_ == nullptr && !base_.trains) {
      result_.reason = "the model's outputs have other shapes";
    } else if (!has_compared_values_) {
      throw Error(
          "the job's results cannot be compared, since two runs of the base already differ as much "
          "as any edit would. Give it a fixed seed, and its data in a fixed order.");
    } else if (base_.steps.size() == edited_.steps.size()) {
      check_planned_rates();
    }
  }

  void check_planned_rates() {
    constexpr double kRounding = 1e-5;
    const std::vector<double>& own = base_.planned_rates;
    const std::vector<double>& theirs = edited_.planned_rates;
    result_.planned_steps = std::min(own.size(), theirs.size());
    for (size_t i = 0; i < result_.planned_steps; ++i) {
      if (std::abs(own[i] - theirs[i]) <= kRounding * std::max(own[i], own.front())) continue;
      result_.reason = fmt::format(
          "after {} more of the scheduler, the learning rate would be {:.6g}, and the base's "
          "{:.6g}",
          format_count(static_cast<double>(i + 1), "step"), theirs[i], own[i]);
      return;
    }
  }

  const CheckNotes& base_;
  const CheckNotes& edited_;
  const CheckNotes* control_;
  Gaps gaps_;
  Gaps own_;  // between the base and the control
  size_t rounding_;
  size_t parted_ = SIZE_MAX;  // the step from which the control's gradients point elsewhere
  size_t horizon_ = SIZE_MAX;
  bool has_loose_inputs_ = false;
  bool has_compared_values_ = false;
  Gap fault_;
  Agreement result_;
};

}  // namespace

Agreement agreement_of(RunNotes base, RunNotes edited, RunNotes control, bool keeps_precision) {
  const std::string before = coarsest_in(base);
  const std::string after = edited.empty() ? before : coarsest_in(edited);
  std::optional<Agreement> worst;
  const auto differ = [&](const std::string& reason) {
    worst = Agreement{Agreement::Outcome::kDifferent, reason};
  };
  if (edited.empty()) {
    differ("the edit takes no step");
  } else if (base.size() != edited.size()) {
    differ(fmt::format("{} processes take steps, and {} in the base", edited.size(), base.size()));
  } else if (keeps_precision && rounding_of(after) > rounding_of(before)) {
    differ(fmt::format("the edit computes in {}, and the base in {}", after, before));
  }
  for (size_t i = 0; i < base.size() && (!worst || worst->is_same()); ++i) {
    Agreement one = Judge(base[i], edited[i], control.size() == base.size() ? &control[i] : nullptr,
                          std::max(rounding_of(before), rounding_of(after)))
                        .judge();
    if (!one.is_same() && base[i].rank > 0)
      one.reason = fmt::format("on rank {:.0f}, {}", base[i].rank, one.reason);
    if (!worst || one.outcome > worst->outcome) worst = std::move(one);
  }
  worst->base_precision = before;
  worst->precision = after;
  return *worst;
}

std::optional<Nudge> nudge_to_explain(const Agreement& agreement, RunNotes base, RunNotes edited) {
  if (agreement.is_same() || agreement.steps == 0) return std::nullopt;
  size_t parting = SIZE_MAX;
  for (size_t i = 0; i < base.size(); ++i)
    parting = std::min(parting, first_parting(Gaps(base[i], edited[i])));
  if (parting == SIZE_MAX) return std::nullopt;
  return Nudge{
      kNudges[std::max(rounding_of(agreement.base_precision), rounding_of(agreement.precision))],
      parting};
}

}  // namespace ridgeline
