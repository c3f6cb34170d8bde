// Fits src/machine/cost/constants.def to measured steps, and prints each constant's name and value.
// Reads cases from stdin, one a line: TRACE <tab> CHANGE <tab> MEASURED_MS, where CHANGE is a fix,
// batch-xN, or nothing. fit.py prepares them, and writes the result back.
//
// Gauss-Newton on the logarithms of the constants. Large errors are weighed down, since most come
// from a host that changed speed between timing and profiling. A prior holds each constant near its
// first estimate.

#include <fmt/core.h>

#include <Eigen/Cholesky>
#include <future>
#include <iostream>
#include <map>

#include "base/text.h"
#include "decode/load.h"
#include "frontends/trace/trace_job.h"
#include "frontends/trace/usual_step.h"
#include "predict/fixes/fix.h"
#include "predict/scaling/sizes.h"

namespace ridgeline {
namespace {

constexpr double kUsualError = 0.05;
constexpr double kPriorWeight = 0.2;  // a constant off by 50% weighs as one case off by 8%
constexpr double kProbe = 0.05;
constexpr int kRounds = 5;

struct Parameter {
  const char* name;
  double Constants::*member;
  double estimate;
};
const std::vector<Parameter> kParameters{
#define CONSTANT(name, estimate, fitted) {#name, &Constants::name, estimate},
#define FIXED(name, value, source)
#include "machine/cost/constants.def"
};

struct Recording {
  explicit Recording(const std::string& path) : timeline(load_timeline(path)), workload(timeline) {}

  Timeline timeline;
  Workload workload;
  std::vector<std::pair<std::string, double>> cases;
};
using Recordings = std::map<std::string, Recording>;

double value_of(const Eigen::VectorXd& logs, size_t index) {
  return kParameters[index].estimate * std::exp(logs[static_cast<Eigen::Index>(index)]);
}

/// The logarithm of predicted over measured, for every case.
Eigen::VectorXd errors(const Recordings& recordings, const Eigen::VectorXd& logs) {
  std::vector<double> found;
  for (const auto& [path, recording] : recordings) {
    Job base{.machine = machine_of(recording.workload, {})};
    Machine& machine = base.machine;
    for (size_t i = 0; i < kParameters.size(); ++i)
      machine.constants.*kParameters[i].member = value_of(logs, i);
    base.program = real_step(recording.workload, machine);
    for (const auto& [change, measured_ms] : recording.cases) {
      Job job = base;
      if (change.starts_with("batch-x")) {
        scale_batch(job, std::stod(std::string(without_prefix(change, "batch-x"))));
      } else {
        for (const FixChoice& fix : choose_fixes({&change, 1})) apply_fix(fix, job);
      }
      found.push_back(std::log(Replay(job.program, machine).step_ms() / measured_ms));
    }
  }
  return Eigen::Map<Eigen::VectorXd>(found.data(), static_cast<Eigen::Index>(found.size()));
}

Eigen::VectorXd improve(const Recordings& recordings, const Eigen::VectorXd& logs) {
  const Eigen::VectorXd error = errors(recordings, logs);
  std::cerr << fmt::format("mean error {:.2f}%\n", 100 * error.cwiseAbs().mean());
  Eigen::MatrixXd slopes(error.size(), logs.size());
  const auto probe_every_other = [&](Eigen::Index first) {
    for (Eigen::Index i = first; i < logs.size(); i += 2) {
      const Eigen::VectorXd probed = logs + kProbe * Eigen::VectorXd::Unit(logs.size(), i);
      slopes.col(i) = (errors(recordings, probed) - error) / kProbe;
    }
  };
  auto odd = std::async(std::launch::async, probe_every_other, 1);
  probe_every_other(0);
  odd.get();

  const Eigen::VectorXd weights = (1 + (error / kUsualError).array().square()).rsqrt();
  const double prior = kPriorWeight * kPriorWeight;
  Eigen::MatrixXd normal = slopes.transpose() * weights.asDiagonal() * slopes;
  normal.diagonal().array() += 2 * prior;  // once for the prior, and once to damp the step
  return logs -
         normal.ldlt().solve(slopes.transpose() * weights.cwiseProduct(error) + prior * logs);
}

void fit() {
  Recordings recordings;
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string_view> cells = split(line, '\t');
    const std::string path(cells.at(0));
    recordings.try_emplace(path, path)
        .first->second.cases.emplace_back(cells.at(1), std::stod(std::string(cells.at(2))));
  }
  Eigen::VectorXd logs = Eigen::VectorXd::Zero(static_cast<Eigen::Index>(kParameters.size()));
  for (int round = 0; round < kRounds; ++round) logs = improve(recordings, logs);
  for (size_t i = 0; i < kParameters.size(); ++i) {
    std::cout << fmt::format("{} {:.3g}\n", kParameters[i].name, value_of(logs, i));
  }
}

}  // namespace
}  // namespace ridgeline

int main() {
  try {
    ridgeline::fit();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
