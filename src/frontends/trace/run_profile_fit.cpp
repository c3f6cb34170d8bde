#include "frontends/trace/run_profile_fit.h"

#include <map>
#include <set>

#include "base/text.h"
#include "frontends/trace/calibration.h"
#include "frontends/trace/traced_lines.h"
#include "job/replanning.h"
#include "machine/simulator/replay.h"

namespace ridgeline {
namespace {

using Stacks = std::vector<const SampledStack*>;

constexpr double kLongWait = 0.1;   // of a step: past this the loader's workers set the pace
constexpr double kFullQueue = 0.8;  // with the GPU this busy, any line may be waiting for it

std::optional<Pause::Kind> pause_of(const SampledStack& stack) {
  if (stack.phase == "evaluation") return Pause::Kind::kEvaluation;
  if (stack.phase == "checkpoint") return Pause::Kind::kCheckpoint;
  if (stack.phase == "compile") return Pause::Kind::kCompiling;
  if (stack.awaits == "epoch") return Pause::Kind::kEpochStart;
  if (stack.is_profiled || stack.phase == "input" || !stack.awaits.empty()) return std::nullopt;
  return Pause::Kind::kOtherCode;
}

double untimed_ns(const Op& op) {
  return sum_over(op.actions,
                  [](const Action& action) { return action.is_timed ? 0 : action.host_ns; });
}

class Fitter {
 public:
  Fitter(const Workload& workload, const Step& step, Program& program)
      : workload_(workload),
        run_profile_(*run_profile_of(workload)),
        lines_(workload, step),
        program_(program),
        profiled_ns_(step.host.duration_ns()),
        ns_per_second_(run_profile_.ms_per_sampled_second() * kNsPerMs) {
    std::set<uint32_t> loader_callers;  // their own time goes to freeing the last batch
    for (const SampledStack& stack : run_profile_.samples.stacks) {
      const auto inner = std::ranges::find_if(stack.frames, [&](uint32_t number) {
        return run_profile_.samples.frames[number].is_plumbing();
      });
      if (stack.awaits == "workers" && inner != stack.frames.begin())
        loader_callers.insert(*std::prev(inner));
    }
    for (const SampledStack& stack : run_profile_.samples.stacks) {
      if (stack.is_profiled) loop_.insert(stack.frames.begin(), stack.frames.end());
      if (const std::optional<Pause::Kind> kind = pause_of(stack)) {
        pauses_[*kind].push_back(&stack);
      } else if (stack.phase == "input" ||
                 (!stack.frames.empty() && loader_callers.contains(stack.frames.back()))) {
        (stack.awaits == "workers" ? waiting_ : loading_).push_back(&stack);
      } else if (const std::optional<Line> line = lines_.quiet_line(stack, run_profile_.samples);
                 line && stack.phase == "other" && stack.awaits.empty()) {
        own_work_[*line].push_back(&stack);
      } else if (const std::optional<Stretch> stretch =
                     lines_.stretch_of(stack, run_profile_.samples)) {
        stretches_[*stretch].push_back(&stack);
      }
    }
  }

  void fit(const Machine& machine) {
    for (const auto& [kind, stacks] : pauses_)
      program_.pauses.push_back({kind, ns_in(stacks),
                                 &workload_.origins.hottest(run_profile_.samples, stacks, loop_),
                                 ns_in_loader(stacks), ns_in_model(stacks)});
    set_own_work();
    const double steady_ns = run_profile_.mean_ms * kNsPerMs - program_.paused_ns();
    // Workers that are idle half the time set no pace. The wait is then for a batch's handover.
    const double pace_ns = workers_pace_ns();
    const bool is_paced = program_.loader.has_workers && ns_in(waiting_) > kLongWait * steady_ns &&
                          (pace_ns == 0 || pace_ns > steady_ns / 2);
    set_input(ns_in(loading_) + (is_paced ? 0 : ns_in(waiting_)));

    // A wait for input can hide the GPU's own time, and then nothing shows the host's speed.
    program_.loader.period_ns = 0;
    const double fed_ms = run_profile_.mean_ms - (is_paced ? ns_in(waiting_) / kNsPerMs : 0);
    const double gpu_ns = sum_over(program_.ops, [](const Op& op) { return op.gpu_ns(); });
    if (gpu_ns > 0 && gpu_ns < kFullQueue * (fed_ms * kNsPerMs - program_.paused_ns()))
      set_launching();
    if (!is_paced || fed_ms > 1.1 * gpu_bound_ms(program_, machine)) {
      calibrate(program_, machine,
                {.step_ms = fed_ms,
                 .profiled_ms = (profiled_ns_ + added_ns_ + program_.paused_ns()) / kNsPerMs});
    }

    program_.loader.is_data_on_gpu = run_profile_.loader && run_profile_.loader->is_batched;
    if (!run_profile_.loader || !program_.loader.has_workers) return;
    program_.loader.workers = run_profile_.loader->workers;
    const double step_ns = run_profile_.mean_ms * kNsPerMs - program_.paused_ns();
    program_.loader.period_ns = is_paced ? step_ns : std::min(pace_ns, 0.98 * step_ns);
  }

 private:
  /// How often the workers can deliver a step's input; 0 if that is unknown.
  double workers_pace_ns() const {
    const std::optional<LoaderProfile>& loader = run_profile_.loader;
    return loader ? share(loader->batch_ms * kNsPerMs * loader->batches, loader->workers) : 0;
  }

  double ns_in(const Stacks& stacks) const {
    return ns_per_second_ *
           sum_over(stacks, [](const SampledStack* stack) { return stack->seconds; });
  }

  double ns_in_loader(Stacks stacks) const {
    std::erase_if(stacks, [](const SampledStack* stack) { return !stack->is_in_loader; });
    return ns_in(stacks);
  }

  double ns_in_model(Stacks stacks) const {
    std::erase_if(stacks, [&](const SampledStack* stack) {
      return stack->is_in_loader || !lines_.is_in_model(*stack, run_profile_.samples);
    });
    return ns_in(stacks);
  }

  const Origin& origin_of(const Stacks& stacks) const {
    return workload_.origins.hottest(run_profile_.samples, stacks);
  }

  void set_own_work() {
    for (Op& op : program_.ops) {
      // With no GPU the ops themselves take the CPU's time.
      for (Action& action : op.actions) {
        if (action.kind == Action::Kind::kOwnWork && workload_.timeline.gpu.empty())
          action.kind = Action::Kind::kGlue;
      }
      std::erase_if(op.actions, [&](const Action& action) {
        return action.kind == Action::Kind::kOwnWork && action.origin->module == nullptr &&
               op.pass != Pass::kBackward &&
               lines_.is_quiet({action.origin->file, action.origin->line});
      });
    }
    for (const auto& [line, stacks] : own_work_) add_own_work(line, stacks);
  }

  void add_own_work(Line line, const Stacks& stacks) {
    const auto next = std::find_if(program_.ops.begin(), program_.ops.end() - 1, [&](const Op& op) {
      return op.host_event != kNone &&
             workload_.timeline.host[op.host_event].start_ns > lines_.first_ns(line);
    });
    next->actions.insert(next->actions.begin(), {.kind = Action::Kind::kOwnWork,
                                                 .host_ns = ns_in(stacks),
                                                 .is_timed = true,
                                                 .origin = &origin_of(stacks)});
    added_ns_ += ns_in(stacks);
  }

  /// The profiler slows some lines far more than others, so each takes its time from the samples.
  /// Those of a line that waits for the GPU are only an upper bound.
  void set_launching() {
    std::map<Stretch, std::vector<Op*>> ops_in;
    for (Op& op : program_.ops) {
      const std::optional<Stretch> stretch = lines_.stretch_of(op);
      const bool is_placed = stretch && !op.has(Action::Kind::kLoad);
      const bool is_placed_in_loop = is_placed && stretch->part == Stretch::Part::kLoop;
      if (is_placed) ops_in[*stretch].push_back(&op);
      for (Action& action : op.actions) {
        if (action.is_timed) continue;
        // The samples of another stretch account for these.
        const bool is_own = action.kind == Action::Kind::kOwnWork;
        const bool is_in_loop = op.pass != Pass::kBackward && action.origin->module == nullptr;
        if ((is_own && is_in_loop && !is_placed_in_loop) ||
            (!is_placed && action.kind == Action::Kind::kGlue))
          action = {};
        if (is_own && op.pass == Pass::kBackward && !is_replanned(op))
          action.kind = Action::Kind::kGlue;
      }
    }
    for (const auto& [stretch, ops] : ops_in) {
      constexpr double kMinScale = 0.1;
      const auto sampled = stretches_.find(stretch);
      const double sampled_ns = sampled == stretches_.end() ? 0 : ns_in(sampled->second);
      const double traced_ns = sum_over(ops, [](const Op* op) { return untimed_ns(*op); });
      const bool waits = any_in(ops, [](const Op* op) { return op->has(Action::Kind::kSync); });
      const double scale = std::max(kMinScale, share(sampled_ns, traced_ns));
      for (Op* op : ops) scale_untimed(*op, waits ? std::min(scale, 1.0) : scale);
    }
    for (const auto& [stretch, stacks] : stretches_) {
      if (!ops_in.contains(stretch) && stretch.part == Stretch::Part::kLoop)
        add_own_work(stretch.line, stacks);
    }
  }

  void set_input(double input_ns) {
    std::vector<Action*> loads;
    for (Op& op : program_.ops) {
      for (Action& action : op.actions) {
        if (action.kind == Action::Kind::kLoad) loads.push_back(&action);
      }
    }
    if (loads.empty() && input_ns > 0)
      loads.push_back(&program_.ops.back().actions.emplace_back(Action{Action::Kind::kLoad}));
    const Origin& origin = input_origin();
    for (Action* load : loads) {
      load->host_ns = input_ns / static_cast<double>(loads.size());
      load->is_timed = true;
      if (!origin.file.empty()) load->origin = &origin;
    }
    added_ns_ += input_ns;
  }

  /// The user's dataset if that takes the time, and otherwise their loop over the loader.
  const Origin& input_origin() const {
    Stacks here = loading_;
    append(here, waiting_);
    if (!run_profile_.loader || run_profile_.loader->worker.stacks.empty()) return origin_of(here);
    const StackSamples& samples = run_profile_.loader->worker;
    Stacks there;
    for (const SampledStack& stack : samples.stacks) there.push_back(&stack);
    const Origin& in_worker = workload_.origins.hottest(samples, there);
    const auto is_users = [&](const SampledFrame& frame) {
      return frame.owner == "user" && frame.file == in_worker.file;
    };
    if (here.empty() || any_in(samples.frames, is_users)) return in_worker;
    Origin origin = origin_of(here);
    origin.callee = in_worker.callee != nullptr ? in_worker.callee : &in_worker;
    return workload_.origins.keep(origin);
  }

  const Workload& workload_;
  const RunProfile& run_profile_;
  TracedLines lines_;
  Program& program_;
  double profiled_ns_;
  double ns_per_second_;
  std::map<Pause::Kind, Stacks> pauses_;
  std::map<Line, Stacks> own_work_;
  std::map<Stretch, Stacks> stretches_;
  std::set<uint32_t> loop_;  // the frames of the usual step
  Stacks loading_;
  Stacks waiting_;
  double added_ns_ = 0;
};

}  // namespace

const RunProfile* run_profile_of(const Workload& workload) {
  const std::optional<RunProfile>& run_profile = workload.timeline.run_profile;
  return run_profile && workload.is_as_timed ? &*run_profile : nullptr;
}

void fit_to_run_profile(const Workload& workload, const Step& step, const Machine& machine,
                        Program& program) {
  Fitter(workload, step, program).fit(machine);
}

}  // namespace ridgeline
