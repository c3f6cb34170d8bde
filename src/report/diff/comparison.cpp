#include "report/diff/comparison.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <numeric>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/simulator/replayed_idle.h"
#include "report/diff/damage.h"
#include "report/timeline_views.h"
#include "report/warnings.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr double kOtherSize = 0.1;
constexpr double kMinNoise = 0.02;  // between two runs of a job that the GPU limits

/// One standard deviation. A predicted range spans about two either way. A stall stretches a
/// measured one only upwards, so there the end that faces the other step counts.
double noise_ms(const DiffSide& side, const DiffSide& other) {
  const Range& range = side.step_ms_range;
  if (!side.is_measured) return (range.high - range.low) / 4;
  return other.step_ms < side.step_ms ? side.step_ms - range.low : range.high - side.step_ms;
}

std::string op_label(const Op& op, const Action& launch) {
  if (launch.traits.op_class == OpClass::kTransfer) return std::string(launch.name);
  if (launch.traits.changes_layout) return "layout change";
  return std::string(without_prefix(op.name, "aten::"));
}

/// The weights that the forward pass's matmuls read, and the rows of the first of them.
std::pair<double, double> size_of(const Program& program) {
  double weights = 0;
  double rows = 0;
  for (const Op& op : program.ops) {
    const Work& work = *op.work;
    if (op.pass != Pass::kForward || !is_matrix_class(work.op_class) || work.reads.size() < 2 ||
        !work.reads[1].is_weight)
      continue;
    weights += work.reads[1].elements;
    if (rows == 0) rows = work.matmul.m;
  }
  return {weights, rows};
}

/// 1 if either is unknown.
double ratio_of(double after, double before) {
  return after > 0 && before > 0 ? after / before : 1;
}

}  // namespace

void Comparison::add(const Timeline& timeline) {
  const std::vector<Note> lost = reading_warnings(timeline, Severity::kLost);
  if (timeline.gpu.empty() && !(timeline.recording && timeline.recording->step_ms))
    throw Error(timeline.path + ": it has no GPU activity to compare. " +
                (lost.empty() ? "Record with ProfilerActivity.CUDA."
                              : lost[0].message + " Copy or record it again."));
  const Workload workload(timeline, options_.serving);
  const Report report = analyse_steps(workload, options_, false);
  Side side{{report.path, report.gpu.empty() ? report.device_name : report.gpu, report.step.real_ms,
             report.step.real_ms_range, report.step.is_measured, report.step.kernels,
             report.power ? std::optional(report.power->energy_j) : std::nullopt,
             report.memory.peak_mib, report.verdict, report.real_time}};

  const Job job = timed_job_of(workload, options_);
  const Replay replay(job.program, job.machine);
  double in_ops_ns = 0;
  double total_ns = 0;
  std::map<std::string_view, std::string> short_names;
  for (const Node& node : replay.graph().nodes()) {
    if (!is_gpu_work(node)) continue;
    const Action& launch = *node.action;
    const bool has_op = node.op->host_event != kNone &&
                        timeline.host[node.op->host_event].kind == HostKind::kOp &&
                        !launch.in_graph;
    const bool by_op = node.op->work->is_modelled() && !launch.traits.changes_layout &&
                       launch.traits.op_class != OpClass::kCompiled;
    const OpClass op_class = by_op ? node.op->work->op_class : launch.traits.op_class;
    const auto [kernel, is_new] = short_names.try_emplace(launch.name);
    if (is_new)
      kernel->second = launch.name.empty() ? "(not recorded)" : short_kernel_name(launch.name);
    const double ms = node.duration_ns / kNsPerMs;
    side.ops[has_op ? op_label(*node.op, launch) : kernel->second].add(op_class, ms);
    side.kernels[kernel->second].add(launch.traits.op_class, ms);
    side.classes[std::string(class_name(op_class))].add(op_class, ms);
    const Origin& origin = *node.op->origin;
    if (origin.module != nullptr)
      side.modules[origin.module->path + " (" + origin.module->type + ")"].ms += ms;
    // Not by line, since an edit moves all the lines below it.
    if (!origin.file.empty())
      side.sources[fmt::format("{}: {}", origin.file, origin.function)].ms += ms;
    total_ns += node.duration_ns;
    in_ops_ns += has_op ? node.duration_ns : 0;
  }
  for (const PhaseRow& phase : report.phases) side.phases[phase.name].ms = phase.step_ms;
  std::tie(side.weights, side.rows) = size_of(job.program);
  side.has_ops = in_ops_ns > total_ns / 2;
  for (const IdleGap& gap : find_idle_gaps(replay))
    side.idle[std::string(gap.cause)].add(OpClass::kOther, (gap.end_ns - gap.start_ns) / kNsPerMs);
  if (replay.paused_ms() > 0) side.idle["between steps"].ms = replay.paused_ms();
  if (workload.steps.source != StepSource::kWholeTrace)
    side.marked_steps = workload.steps.list.size();
  sides_.push_back(std::move(side));

  for (const Note& warning : lost)
    warnings_.push_back({warning.id, warning.count, timeline.path + ": " + warning.message});
  if (workload.steps.source == StepSource::kWholeTrace)
    warnings_.push_back(
        {"no-steps", 1,
         timeline.path + ": no steps were found, so the whole trace counts as one."});
  if (!options_.draws_timelines) return;
  if (!views_) views_ = blank_views(job, timeline);
  draw_step(job, timeline, {}, *views_);
}

void Comparison::set_odd_runs_aside() {
  constexpr double kMinOddShare = 0.1;
  constexpr double kOddDeviations = 5;
  std::vector<double> steps_ms;
  for (const Side& side : std::span(sides_.begin(), sides_.end() - 1))
    steps_ms.push_back(side.summary.step_ms);
  const double usual_ms = median(steps_ms);
  std::vector<double> deviations_ms;
  for (const double ms : steps_ms) deviations_ms.push_back(std::abs(ms - usual_ms));
  const double max_ms =
      usual_ms + std::max(kMinOddShare * usual_ms, kOddDeviations * median(deviations_ms));
  for (auto i = std::ssize(steps_ms) - 1; i >= 0; --i) {
    const DiffSide& run = sides_[static_cast<size_t>(i)].summary;
    if (run.step_ms <= max_ms) continue;
    warnings_.push_back(
        {"odd-baseline", 1,
         fmt::format("{} was left out as an outlier: its step takes {}, and the usual one {}.",
                     run.path, format_ms(run.step_ms), format_ms(usual_ms))});
    sides_.erase(sides_.begin() + i);
    if (views_) views_->list.erase(views_->list.begin() + i);
  }
}

size_t Comparison::median_baseline() const {
  std::vector<size_t> order(sides_.size() - 1);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return sides_[i].summary.step_ms; });
  // Of two in the middle, the one on BEFORE's side.
  const size_t upper = order[order.size() / 2];
  return sides_[0].summary.step_ms < sides_[upper].summary.step_ms ? order[(order.size() - 1) / 2]
                                                                   : upper;
}

double Comparison::spread_ms(double (*measure_ms)(const DiffSide&)) const {
  // Student's t for one side and 95%, from three runs on. Two runs give just their difference.
  constexpr std::array kDeviations{1.15, 2.92, 2.35, 2.13, 2.02, 1.94};
  const std::span baselines(sides_.begin(), sides_.end() - 1);
  if (baselines.size() < 2) return 0;
  const auto runs = static_cast<double>(baselines.size());
  const double mean_ms =
      sum_over(baselines, [&](const Side& side) { return measure_ms(side.summary); }) / runs;
  const double squares = sum_over(
      baselines, [&](const Side& side) { return std::pow(measure_ms(side.summary) - mean_ms, 2); });
  return kDeviations[std::min(baselines.size() - 2, kDeviations.size() - 1)] *
         std::sqrt(squares / (runs - 1) * (1 + 1 / runs));
}

Diff Comparison::finish() && {
  constexpr size_t kRunsThatShowNoise = 3;
  set_odd_runs_aside();
  const size_t median = median_baseline();
  const Side& before = sides_[median];
  const Side& after = sides_.back();
  if (views_) views_->list = {views_->list[median], views_->list.back()};
  Diff diff{
      .before = before.summary, .after = after.summary, .warnings = warnings_, .views = views_};
  diff.change_fraction = share(diff.after.step_ms - diff.before.step_ms, diff.before.step_ms);
  const auto as_noise = [&](double ms) {
    return std::max(kMinNoise, share(ms, diff.before.step_ms));
  };
  const double expected_ms =
      sides_.size() > kRunsThatShowNoise
          ? 0
          : std::hypot(noise_ms(diff.before, diff.after), noise_ms(diff.after, diff.before));
  diff.noise_fraction =
      as_noise(std::max(expected_ms, spread_ms([](const DiffSide& side) { return side.step_ms; })));

  const double step_ms = std::max(diff.before.step_ms, diff.after.step_ms);
  const bool by_op = before.has_ops && after.has_ops;
  diff.causes = by_op ? match_work(before.ops, after.ops, "op", step_ms)
                      : match_work(before.kernels, after.kernels, "kernel", step_ms);
  // The noise is mostly the host's, which moves idle time but no kernel's.
  const double work_ms =
      sum_over(diff.causes, [](const Cause& cause) { return cause.after_ms - cause.before_ms; });
  if (diff.change_fraction != 0 && work_ms / (diff.after.step_ms - diff.before.step_ms) > 0.5)
    diff.noise_fraction =
        as_noise(spread_ms([](const DiffSide& side) { return side.time.busy_ms(); }));
  diff.is_significant = std::abs(diff.change_fraction) > diff.noise_fraction;
  if (diff.is_significant)
    append(diff.causes, match_by_name(before.idle, after.idle, "idle", step_ms));
  diff.classes = match_by_name(before.classes, after.classes, "class", step_ms);
  diff.modules = match_by_name(before.modules, after.modules, "module", step_ms);
  diff.sources = match_by_name(before.sources, after.sources, "source", step_ms);
  diff.phases = match_by_name(before.phases, after.phases, "phase", step_ms);
  for (std::vector<Cause>* causes :
       {&diff.causes, &diff.classes, &diff.modules, &diff.sources, &diff.phases}) {
    std::stable_sort(causes->begin(), causes->end(), [](const Cause& a, const Cause& b) {
      return std::abs(a.after_ms - a.before_ms) > std::abs(b.after_ms - b.before_ms);
    });
  }
  if (const double ratio = ratio_of(after.weights, before.weights);
      std::abs(ratio - 1) > kOtherSize) {
    diff.warnings.push_back(
        {"other-model", 1,
         fmt::format("The model has changed: a step now reads {} times the weights.",
                     format_figure(ratio))});
  } else if (const double rows = ratio_of(after.rows, before.rows);
             std::abs(rows - 1) > kOtherSize) {
    diff.warnings.push_back(
        {"other-batch", 1,
         fmt::format("The batch has changed: a step now takes {} times the input, so each sample "
                     "takes {} times as long.",
                     format_figure(rows), format_figure((1 + diff.change_fraction) / rows))});
  }
  if (std::min(before.marked_steps, after.marked_steps) == 0 &&
      std::max(before.marked_steps, after.marked_steps) > 1) {
    diff.warnings.push_back({std::string(kUnsoundDiff), 1,
                             (before.marked_steps == 0 ? before : after).summary.path +
                                 " has no steps, so all of it is compared with one step of the "
                                 "other. Mark its steps."});
  }
  if (diff.before.gpu != diff.after.gpu) {
    diff.warnings.push_back({"other-gpu", 1,
                             fmt::format("The traces are from different GPUs: {} and {}.",
                                         diff.before.gpu, diff.after.gpu)});
  }
  return diff;
}

}  // namespace ridgeline
