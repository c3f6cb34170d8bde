#include "frontends/script/simulate.h"

#include <fmt/core.h>

#include <cmath>

#include "base/io/gzip.h"
#include "base/io/json_writer.h"
#include "base/io/output_file.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "capture/record/job_setup.h"
#include "capture/record/spool.h"
#include "frontends/script/compiled_ops.h"
#include "frontends/script/script_program.h"
#include "frontends/script/script_runner.h"
#include "frontends/script/whole_run_json.h"
#include "job/memory/fit.h"
#include "machine/hardware/rates.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxStepsKept = 3;
constexpr double kMaxLaunchesKept = 30'000;

struct TimedStep {
  size_t number = 0;
  double launches = 0;
  double ns = 0;
  double kernels_ns = 0;
};

/// From an idle GPU until it is idle again.
TimedStep time_step(const OpLog& log, size_t number) {
  const Timeline timeline = replay_script(log, std::span(log.steps).subspan(number, 1));
  const LoggedStep& entries = log.steps[number];
  TimedStep step{number,
                 static_cast<double>(
                     std::ranges::count(entries, LoggedEntry::Kind::kLaunch, &LoggedEntry::kind)),
                 timeline.host[0].duration_ns()};
  for (const GpuEvent& kernel : timeline.gpu) {
    step.ns = std::max(step.ns, static_cast<double>(kernel.end_ns));
    step.kernels_ns += kernel.duration_ns();
  }
  return step;
}

double mean_of(const std::vector<TimedStep>& steps, double TimedStep::*figure) {
  return sum_over(steps, [&](const TimedStep& step) { return step.*figure; }) /
         static_cast<double>(steps.size());
}

double middle_of(std::vector<TimedStep> steps, double TimedStep::*figure) {
  std::ranges::sort(steps, {}, figure);
  return steps[(steps.size() - 1) / 2].*figure;
}

/// Keeps the steps that are nearest to the mean of the usual ones. What far longer steps add, if
/// they recur, as a learner's rollouts do, becomes a pause.
std::vector<size_t> choose_steps(const OpLog& log, Recording& recording) {
  std::vector<TimedStep> usual;
  while (usual.size() < log.steps.size()) usual.push_back(time_step(log, usual.size()));
  const double launches = middle_of(usual, &TimedStep::launches);
  std::vector<TimedStep> longer = usual;
  std::erase_if(longer, [&](const TimedStep& step) { return step.launches < 1.5 * launches; });
  std::erase_if(usual, [&](const TimedStep& step) {
    return std::abs(step.launches - launches) > 0.1 * launches;
  });
  // Batches that vary belong in the mean, and this machine's hiccups do not.
  const double usual_ns = middle_of(usual, &TimedStep::ns) +
                          mean_of(usual, &TimedStep::kernels_ns) -
                          middle_of(usual, &TimedStep::kernels_ns);
  if (longer.size() > 1) {
    const double period = static_cast<double>(longer.back().number - longer.front().number) /
                          static_cast<double>(longer.size() - 1);
    recording.pause_ms =
        std::max(0.0, mean_of(longer, &TimedStep::ns) - usual_ns) / period / kNsPerMs;
  }
  std::ranges::sort(usual, {}, [&](const TimedStep& step) { return std::abs(step.ns - usual_ns); });
  // One step's time stands for them all, so the others must do the same work.
  const TimedStep nearest = usual[0];
  std::erase_if(usual, [&](const TimedStep& step) {
    return std::abs(step.kernels_ns - nearest.kernels_ns) > 0.02 * nearest.kernels_ns;
  });
  std::vector<size_t> kept;
  for (const TimedStep& step : usual) {
    kept.push_back(step.number);
    if (kept.size() == kMaxStepsKept ||
        launches * static_cast<double>(kept.size() + 1) > kMaxLaunchesKept)
      break;
  }
  std::ranges::sort(kept);
  return kept;
}

template <typename Item>
std::string json_array(const std::vector<Item>& items, std::string_view Item::*json) {
  std::string array = "[";
  for (const Item& item : items) array.append(array.size() > 1 ? "," : "").append(item.*json);
  return array + "]";
}

/// The log with its calls' times, and only the steps that stand for the job.
std::string recording_of(const OpLog& log, Recording recording, WholeRun run, const Gpu& gpu) {
  recording.op_log = kOpLogVersion;
  recording.peak_allocated_bytes = run.peak_mib * kBytesPerMib;
  std::vector<std::string> steps;
  const std::vector<size_t> kept = choose_steps(log, recording);
  for (const size_t step : kept) steps.push_back(json_array(log.steps[step], &LoggedEntry::whole));
  // These must be of the steps whose time is given. With a pause, that is all of them.
  if (!recording.pause_ms &&
      kept[0] < std::min(run.samples_by_step.size(), run.tokens_by_step.size())) {
    run.step_samples = run.samples_by_step[kept[0]];
    run.step_tokens = run.tokens_by_step[kept[0]];
  }
  JsonWriter json(0);
  json.object([&] {
    json.key("deviceProperties").objects(std::array{gpu}, [&](const Gpu&) {
      json.field("name", gpu.driver_name.empty() ? gpu.name : gpu.driver_name);
      json.field("numSms", std::lround(gpu.sms));
      json.field("computeMajor", static_cast<int>(compute_capability(gpu)));
      json.field("totalGlobalMem", std::llround(memory_bytes(gpu)));
    });
    json.key("distributedInfo").object([&] {
      if (log.envelope.world_size < 2) return;
      json.field("rank", 0);
      json.field("world_size", log.envelope.world_size);
    });
    json.key("whole_run").object([&] { write_whole_run(json, run); });
    json.key("times").objects(log.calls, [&](const LoggedCall& call) {
      json.field("host_ns", std::llround(call.host_ns));
      json.key("kernels").objects(call.kernels, [&](const LibraryKernel& kernel) {
        json.field("name", kernel.name);
        json.field("ns", std::llround(kernel.ns));
      });
    });
  });
  return fmt::format(R"({{{}"calls":{},"steps":[{}],{})", facts_member(recording),
                     json_array(log.calls, &LoggedCall::text), join(steps, ","),
                     std::move(json).finish().substr(1));
}

}  // namespace

void check_simulable(const Gpu& gpu) {
  if (is_amd(gpu))
    throw Error(gpu.name +
                ": --simulate follows NVIDIA's libraries. Simulate an H100, and then use `whatif "
                "--on " +
                gpu.name + "` on its recording.");
}

RunResult simulate(const RunSettings& settings, ScanSettings scan, const Gpu& gpu,
                   const std::string& folder, const Isolation& isolation,
                   const SearchByProbes& search) {
  ScriptRunner runner(settings, scan, gpu, isolation);
  SimulatedScript script = runner.run();
  if (!script.run || script.log.empty()) return {script.exit};

  OpLog log(std::move(script.log));
  fuse_compiled_ops(log);
  for (LoggedCall& call : log.calls) time_call(call, gpu);
  Recording recording = *log.envelope.recording;
  recording.notes = std::move(script.notes);
  const auto tells_of_failure = [](const auto& note) { return note.first == "failed"; };
  if (script.exit.code != 0 && !any_in(recording.notes, tells_of_failure)) {
    recording.notes.emplace_back("failed", fmt::format("After {} steps the job ended with code {}.",
                                                       log.steps.size() + 1, script.exit.code));
  }
  WholeRun& run = *script.run;
  if (search && run.unseen.empty() && script.exit.code == 0 && script.exit.signal == 0) {
    run.search = search(run, spare_mib({}, gpu), std::bind_front(&ScriptRunner::probe, &runner));
    if (runner.was_interrupted()) run.search.reset();
  }
  std::string name = gpu.name;
  std::ranges::replace(name, '/', '-');
  const std::string path = save_recording(folder, name, [&](const std::string& draft) {
    write_file(draft, gzipped(recording_of(log, recording, run, gpu)));
  });
  settings.say("saved " + path);
  return {script.exit, {path}};
}

}  // namespace ridgeline
