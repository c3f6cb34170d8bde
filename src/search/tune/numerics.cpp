#include "search/tune/numerics.h"

#include <cmath>
#include <limits>
#include <span>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {
namespace {

constexpr double kLossTolerance = 0.02;
constexpr double kGradientTolerance = 0.15;
constexpr double kOutputTolerance = 0.05;
constexpr double kLossyOutputTolerance = 0.2;
constexpr double kOddsTolerance = 0.1;
constexpr double kLossyOddsTolerance = 0.35;
constexpr double kRandomOutputTolerance = 0.2;  // of their size alone
constexpr double kBatchTolerance = 0.25;
constexpr double kStandardErrors = 3;
constexpr double kMaxWidening = 8;
constexpr double kUnlike = std::numeric_limits<double>::infinity();

using Values = std::span<const double>;

double count(Values values) { return static_cast<double>(values.size()); }
double mean(Values values) {
  return share(sum_over(values, [](double x) { return x; }), count(values));
}
double mean_size(Values values) {
  return share(sum_over(values, [](double x) { return std::abs(x); }), count(values));
}
double root_mean_square(Values values) {
  return std::sqrt(share(sum_over(values, [](double x) { return x * x; }), count(values)));
}
double relative(double difference, double size) { return difference == 0 ? 0 : difference / size; }
double worse(double a, double b) { return a >= b ? a : std::isnan(a) ? a : b; }

/// Where the untouched job is not finite, as when a loss scaler backs off, nothing can be said.
struct Pairs {
  Pairs(Values untouched, Values trial) {
    for (size_t i = 0; i < std::min(untouched.size(), trial.size()); ++i) {
      if (!std::isfinite(untouched[i])) continue;
      reference.push_back(untouched[i]);
      differences.push_back(trial[i] - untouched[i]);
    }
  }
  std::vector<double> reference;
  std::vector<double> differences;
};

/// The scatter of a series about its trend, from second differences.
double scatter(Values series) {
  std::vector<double> bends;
  for (size_t i = 2; i < series.size(); ++i)
    bends.push_back(series[i] - 2 * series[i - 1] + series[i - 2]);
  return root_mean_square(bends) / std::sqrt(6);
}

/// With dropout no step need agree, so only the means must, to within their standard errors.
NumericsCheck check_series(Quantity quantity, Values untouched, Values trial, double tolerance,
                           bool is_random) {
  const Pairs pairs(untouched, trial);
  const double size = mean_size(pairs.reference);
  if (trial.size() != untouched.size()) return {quantity, kUnlike, tolerance};
  if (!is_random) return {quantity, relative(mean_size(pairs.differences), size), tolerance};
  const double noise =
      std::min(scatter(pairs.reference) * std::sqrt(2), scatter(pairs.differences));
  return {quantity, relative(std::abs(mean(pairs.differences)), size),
          tolerance +
              kStandardErrors * relative(share(noise, std::sqrt(count(pairs.reference))), size)};
}

bool have_same_shapes(const Samples& a, const Samples& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const Sample& x, const Sample& y) { return x.shape == y.shape; });
}

double output_difference(const Sample& untouched, const Sample& trial, bool is_random) {
  const Pairs pairs(untouched.values, trial.values);
  const double size = root_mean_square(pairs.reference);
  if (is_random) return relative(std::abs(root_mean_square(trial.values) - size), size);
  if (!untouched.is_exact) return relative(root_mean_square(pairs.differences), size);
  return share(sum_over(pairs.differences, [](double x) { return x != 0; }),
               count(pairs.reference));
}

/// Once a job feeds a rounded output back in, as when it samples a token, its calls part ways.
NumericsCheck check_outputs(const Results& untouched, const Results& trial, bool is_random,
                            bool is_lossy) {
  const double tolerance = is_random  ? kRandomOutputTolerance
                           : is_lossy ? kLossyOutputTolerance
                                      : kOutputTolerance;
  double worst = trial.calls.empty() ? kUnlike : 0;
  for (size_t i = 0; i < std::min(untouched.calls.size(), trial.calls.size()); ++i) {
    const Results::Call& before = untouched.calls[i];
    const Results::Call& after = trial.calls[i];
    bool has_same_inputs = have_same_shapes(before.inputs, after.inputs);
    for (size_t k = 0; has_same_inputs && k < before.inputs.size(); ++k)
      has_same_inputs = output_difference(before.inputs[k], after.inputs[k], false) <=
                        (before.inputs[k].is_exact ? 0 : kOutputTolerance);
    if (!has_same_inputs && i > 0) break;
    if (!have_same_shapes(before.outputs, after.outputs))
      return {Quantity::kOutputs, kUnlike, tolerance};
    for (size_t k = 0; k < before.outputs.size(); ++k)
      worst = worse(worst, output_difference(before.outputs[k], after.outputs[k], is_random));
  }
  return {Quantity::kOutputs, worst, tolerance};
}

/// But for rounding, as between a picture that was resized on the CPU and on the GPU.
bool are_alike(const Samples& untouched, const Samples& trial) {
  constexpr double kRounding = 0.01;
  return have_same_shapes(untouched, trial) &&
         std::ranges::equal(untouched, trial, [](const Sample& a, const Sample& b) {
           return output_difference(a, b, false) <= (a.is_exact ? 0 : kRounding);
         });
}

size_t repeats_in(std::span<const Samples> batches) {
  size_t repeats = 0;
  for (auto batch = batches.begin(); batch != batches.end(); ++batch) {
    repeats += static_cast<size_t>(std::any_of(
        batches.begin(), batch, [&](const Samples& earlier) { return earlier == *batch; }));
  }
  return repeats;
}

/// A dataset with a generator of its own cannot be made to repeat itself. Its batches must still
/// have the same shapes and the same spread, and workers must not all make the same ones.
NumericsCheck check_batches(std::span<const Samples> untouched, std::span<const Samples> trial) {
  NumericsCheck unlike{Quantity::kBatches, kUnlike, kBatchTolerance};
  if (untouched.size() != trial.size() || repeats_in(trial) > repeats_in(untouched)) return unlike;
  std::vector<double> before;
  std::vector<double> after;
  for (size_t i = 0; i < untouched.size(); ++i) {
    if (!have_same_shapes(untouched[i], trial[i])) return unlike;
    if (untouched[i].empty()) continue;
    append(before, untouched[i].front().values);
    append(after, trial[i].front().values);
  }
  const double size = root_mean_square(before);
  const double shift =
      worse(std::abs(mean(after) - mean(before)), std::abs(root_mean_square(after) - size));
  return {Quantity::kBatches, relative(shift, size), kBatchTolerance};
}

bool is_amplified(const NumericsCheck& check) {
  return check.quantity == Quantity::kLosses || check.quantity == Quantity::kGradientNorms;
}

}  // namespace

std::vector<NumericsCheck> check_numerics(const Results& untouched, const Results& trial,
                                          bool is_lossy) {
  std::vector<NumericsCheck> checks;
  if (!untouched.batches.empty()) checks.push_back(check_batches(untouched.batches, trial.batches));
  const bool has_same_data = std::ranges::equal(untouched.batches, trial.batches, are_alike);
  const bool is_random = untouched.is_random || !has_same_data;
  if (!untouched.losses.empty()) {
    checks.push_back(
        check_series(Quantity::kLosses, untouched.losses, trial.losses, kLossTolerance, is_random));
    if (!untouched.gradient_norms.empty()) {
      checks.push_back(check_series(Quantity::kGradientNorms, untouched.gradient_norms,
                                    trial.gradient_norms, kGradientTolerance, is_random));
    }
  } else if (untouched.generates && !is_random) {
    checks.push_back({Quantity::kNextTokenOdds,
                      trial.token_distances.empty() ? kUnlike : mean(trial.token_distances),
                      is_lossy ? kLossyOddsTolerance : kOddsTolerance});
  } else if (any_in(untouched.calls,
                    [](const Results::Call& call) { return !call.outputs.empty(); })) {
    checks.push_back(check_outputs(untouched, trial, is_random, is_lossy));
  }
  return checks;
}

bool start_alike(const Results& untouched, const Results& trial) {
  return are_alike(untouched.weights, trial.weights);
}

bool may_be_rounding(std::span<const NumericsCheck> checks) {
  return any_in(checks, [](const NumericsCheck& check) { return !check.passes(); }) &&
         std::ranges::all_of(checks, [](const NumericsCheck& check) {
           return check.passes() ||
                  (is_amplified(check) && check.difference <= kMaxWidening * check.tolerance);
         });
}

void allow_for_rounding(std::span<const NumericsCheck> nudged, std::span<NumericsCheck> checks) {
  for (NumericsCheck& check : checks) {
    const auto own = std::ranges::find(nudged, check.quantity, &NumericsCheck::quantity);
    if (own == nudged.end() || !is_amplified(check) || !std::isfinite(own->difference)) continue;
    check.tolerance = std::min(check.tolerance + kStandardErrors * own->difference,
                               kMaxWidening * check.tolerance);
  }
}

}  // namespace ridgeline
