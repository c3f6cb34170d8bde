#include "capture/record/attach.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <future>
#include <set>

#include "base/io/json_writer.h"
#include "base/io/output_file.h"
#include "base/io/scratch.h"
#include "capture/record/job_setup.h"
#include "capture/record/pulses.h"
#include "capture/record/py_spy.h"
#include "capture/record/watcher.h"
#include "decode/json_file.h"
#include "decode/ranks/rank_files.h"
#include "decode/timeline/python_stack.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

std::optional<int> number_variable(int pid, const std::string& name) {
  const std::optional<int64_t> number = parse_scaled(variable_of(pid, name).value_or(""));
  if (!number || *number < 0 || *number >= kMaxRanks) return std::nullopt;
  return static_cast<int>(*number);
}

bool is_ours(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid();
}

bool has_process_group(int pid) {
  std::error_code gone;
  for (const auto& task : fs::directory_iterator(fmt::format("/proc/{}/task", pid), gone)) {
    const std::string name = read_proc(pid, "task/" + task.path().filename().string() + "/comm");
    if (contains_any(name, {"gloo", "pt_nccl"})) return true;
  }
  return false;
}

/// The ranks, if there are any, or else the outermost processes that have PyTorch, or else Python.
/// Launchers and loaders' workers are thereby left out.
std::vector<SampledProcess> find_workers(const std::vector<int>& family, const Processes& all) {
  std::map<int, int> scores;
  std::map<int, bool> uses_gpu;
  int best = 1;
  for (const int pid : family) {
    const std::string maps = read_proc(pid, "maps");
    const std::string_view program = std::string_view(maps).substr(0, maps.find('\n'));
    if (!contains(program.substr(program.rfind('/') + 1), "python") &&
        !contains(maps, "/libpython"))
      continue;
    const bool is_rank = number_variable(pid, "RANK") || has_process_group(pid);
    best = std::max(best, scores[pid] = is_rank ? 3 : contains(maps, "/libtorch") ? 2 : 1);
    uses_gpu[pid] = contains(maps, "/dev/nvidia");
  }
  std::vector<SampledProcess> workers;
  std::set<int> covered;
  for (const int pid : family) {
    const bool is_below = covered.contains(all.at(pid).parent);
    if (is_below || scores[pid] == best) covered.insert(pid);
    if (is_below || scores[pid] != best) continue;
    SampledProcess& worker = workers.emplace_back(pid, number_variable(pid, "RANK"),
                                                  number_variable(pid, "WORLD_SIZE").value_or(0));
    worker.uses_gpu = uses_gpu[pid];
    if (!worker.rank && best == 3) worker.rank = number_variable(pid, "SLURM_PROCID");
  }
  return workers;
}

/// That which spends most in PyTorch's work, as a launcher may keep the main one for itself.
ThreadSamples working_thread(std::vector<ThreadSamples> threads) {
  const auto score = [](const ThreadSamples& thread) {
    const double in_work = sum_over(thread.counts, [](const auto& stack) {
      return is_one_of(phase_in(stack.first), {"forward", "backward", "optimizer"}) ||
                     !blocked_call_in(stack.first).empty()
                 ? stack.second
                 : 0;
    });
    const bool is_main = contains(thread.name, "MainThread");
    // On a GPU, autograd's own thread shows only the Python that it calls.
    return std::tuple(is_main && in_work > 0, in_work, is_main);
  };
  return threads.empty() ? ThreadSamples()
                         : std::move(*std::ranges::max_element(threads, {}, score));
}

void sample_process(const PySpy& spy, int seconds, SampledProcess& process) {
  process.stacks = working_thread(spy.record(process.pid, seconds)).counts;
  if (process.stacks.empty())
    throw Error(fmt::format("process {} ended, or ran no Python.", process.pid));
  if (process.stacks.size() > 1) return;
  process.holds_gil = any_in(spy.dump(process.pid), [&](const ThreadStack& thread) {
    return thread.holds_gil && process.stacks.contains(thread.frames);
  });
}

std::vector<SampledGpu> sample_gpus(int seconds) {
  constexpr std::chrono::milliseconds kPeriod{250};
  std::vector<SampledGpu> gpus;
  std::optional<Nvml> nvml;
  try {
    nvml.emplace();
  } catch (const Error&) {
    return gpus;
  }
  for (const Nvml::Device& device : nvml->devices())
    gpus.push_back({device, {}, nvml->processes(device)});
  for (const auto end = Clock::now() + std::chrono::seconds(seconds); Clock::now() < end;
       std::this_thread::sleep_for(kPeriod)) {
    for (SampledGpu& gpu : gpus) gpu.samples.push_back(nvml->sample(gpu.device));
  }
  return gpus;
}

std::vector<OtherProcess> others_beside(int pid, const Processes& before, const Processes& after,
                                        const JobSamples& job, double elapsed_s) {
  constexpr double kMinCores = 0.1;
  std::set<int> ours;
  for (const int root : {pid, getpid()}) {
    for (const int member : family_of(root, after)) ours.insert(member);
  }
  std::map<int, double> gpu_bytes;
  for (const SampledGpu& gpu : job.gpus) {
    for (const auto& [user, bytes] : gpu.process_bytes) gpu_bytes[user] += bytes;
  }
  std::vector<OtherProcess> others;
  for (const auto& [other, status] : after) {
    const double used_s = status.cpu_s - (before.contains(other) ? before.at(other).cpu_s : 0);
    const bool is_on_gpu = gpu_bytes.contains(other);
    if (!ours.contains(other) && (is_on_gpu || used_s > kMinCores * elapsed_s))
      others.push_back({other, status.name, used_s / elapsed_s, is_on_gpu ? gpu_bytes[other] : 0});
  }
  std::ranges::sort(others, std::greater(),
                    [](auto& one) { return std::pair(one.gpu_bytes, one.cores); });
  return others;
}

std::string spool_of(int pid) { return variable_of(pid, "RIDGELINE_SPOOL").value_or(""); }

/// Of those that are under `run`, by their ids.
std::map<int, Pulse> pulses_of(const std::vector<SampledProcess>& processes) {
  std::map<int, Pulse> pulses;
  for (const SampledProcess& process : processes) {
    const std::string spool = spool_of(process.pid);
    const std::string stem = fmt::format("{}/{}", spool, process.pid);
    std::error_code denied;
    if (!spool.empty() && fs::exists(stem + ".pulse", denied))
      pulses.emplace(process.pid, read_pulse(stem));
  }
  return pulses;
}

/// Under `run`, each process says its own rank, even if its launcher set none.
void take_ranks(const std::map<int, Pulse>& pulses, JobSamples& job) {
  for (SampledProcess& process : job.processes) {
    if (!pulses.contains(process.pid)) continue;
    job.spool = spool_of(process.pid);
    const Pulse& pulse = pulses.at(process.pid);
    if (pulse.is_expected) continue;
    process.world_size = pulse.state.world_size;
    if (pulse.state.world_size > 1) process.rank = pulse.state.rank;
  }
}

void note_steps_since(const std::map<int, Pulse>& earlier, JobSamples& job) {
  constexpr double kPulseAgeS = 1.5;  // the earlier one may lack the steps of so long
  const std::map<int, Pulse> pulses = pulses_of(job.processes);
  for (SampledProcess& process : job.processes) {
    if (!earlier.contains(process.pid) || !pulses.contains(process.pid)) continue;
    const Pulse& now = pulses.at(process.pid);
    const int64_t steps = now.state.steps - earlier.at(process.pid).state.steps;
    process.takes_steps = static_cast<double>(steps - 1) * now.step_s > kPulseAgeS;
  }
}

}  // namespace

JobSamples sample_job(int pid, int seconds) {
  const Processes before = read_processes();
  if (!before.contains(pid) || before.at(pid).is_dead())
    throw Error(
        fmt::format("there is no process {}. Give the id of the job, or of its launcher.", pid));
  JobSamples job{seconds, find_workers(family_of(pid, before), before)};
  if (job.processes.empty())
    throw Error(
        fmt::format(read_proc(pid, "maps").empty()
                        ? fmt::runtime("process {} may not be read. Run as its owner, or as root.")
                        : fmt::runtime("neither process {} nor any below it runs Python. For the "
                                       "GPU alone, use `ridgeline watch`."),
                    pid));
  const Scratch scratch;
  // Another user's job does not get to choose a program for us to run.
  const int first = job.processes[0].pid;
  const std::string words =
      is_ours(fmt::format("/proc/{}", first)) ? read_proc(first, "cmdline") : "";
  const PySpy spy(words.substr(0, words.find('\0')), scratch.path());
  if (!spy.is_installed())
    throw Error("attach reads stacks with py-spy, which is not on PATH. Run: pip install py-spy");
  const std::map<int, Pulse> pulses = pulses_of(job.processes);
  take_ranks(pulses, job);

  const Clock::time_point start = Clock::now();
  std::vector<ProcessActivity> activities;
  std::vector<std::future<void>> sampling;
  for (SampledProcess& process : job.processes) {
    activities.push_back(activity_of(process.pid, before));
    sampling.push_back(
        std::async(std::launch::async, [&] { sample_process(spy, seconds, process); }));
  }
  job.gpus = sample_gpus(seconds);
  for (std::future<void>& done : sampling) {
    try {
      done.get();
    } catch (const Error& error) {
      job.warnings.push_back({"unread-process", 1, error.what()});
    }
  }
  note_steps_since(pulses, job);
  const Processes after = read_processes();
  const double elapsed_s = std::chrono::duration<double>(Clock::now() - start).count();
  for (size_t i = 0; i < job.processes.size(); ++i) {
    SampledProcess& process = job.processes[i];
    const ProcessActivity activity = activity_of(process.pid, after);
    process.cores = std::max(0.0, activity.cpu_s - activities[i].cpu_s) / elapsed_s;
    process.io_bytes_per_s = (activity.io_bytes - activities[i].io_bytes) / elapsed_s;
    process.is_stopped = after.contains(process.pid) && after.at(process.pid).is_stopped();
  }
  std::erase_if(job.processes,
                [](const SampledProcess& process) { return process.stacks.empty(); });
  if (job.processes.empty()) throw Error(job.warnings[0].message);
  job.others = others_beside(pid, before, after, job, elapsed_s);
  return job;
}

std::vector<RankState> hang_under_run(const std::string& spool) {
  const std::string output(without_padding(read_padded(spool + "/" + kOutputPointer)));
  const std::string path = fmt::format("{}/{}/{}", output, kLiveFolder, kHangFile);
  if (!fs::exists(path)) return {};
  return parse_rank_states(without_padding(read_padded(path))).states;
}

std::vector<std::string> record_again(const std::string& spool, const std::string& folder) {
  constexpr double kNoticeS = 3;       // for every rank to hear of it before that step
  constexpr double kStepsNeeded = 70;  // if its first recording has only begun
  constexpr double kSavingS = 30;
  constexpr double kLongestS = 600;
  if (!is_ours(spool)) throw Error("only the job's own user can ask for one.");
  int64_t step = 0;
  double step_s = 1e-4;
  size_t expected = 0;
  for (const std::string& stem : stems_with_pulses(spool)) {
    const Pulse pulse = read_pulse(stem);
    if (pulse.state.steps == 0 || pulse.state.has_ended() || !read_process(pulse.state.pid))
      continue;
    ++expected;
    step = std::max(step, pulse.state.steps);
    step_s = std::max(step_s, pulse.step_s);
  }
  if (expected == 0) throw Error("it has taken no step yet.");
  const std::string place = fmt::format("{}/attach{}", spool, getpid());
  fs::create_directory(place);
  const std::string request = spool + "/request";
  write_file(request, fmt::format(R"({{"folder": {}, "step": {}}})", json_quoted(place),
                                  step + 1 + std::llround(kNoticeS / step_s)));

  std::optional<Sampler> sampler;
  try {
    sampler.emplace();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a recording needs no GPU
  }
  const auto deadline = Clock::now() + std::chrono::duration<double>(
                                           std::min(kLongestS, kSavingS + kStepsNeeded * step_s));
  std::string reason = "it took too few steps meanwhile.";
  std::error_code gone;
  for (size_t answers = 0; answers < expected && Clock::now() < deadline && !gone;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    answers = 0;
    for (const auto& entry : fs::directory_iterator(place, gone)) {
      const fs::path& path = entry.path();
      answers += path.extension() == ".facts" || path.extension() == ".refusal" ? 1 : 0;
      if (path.extension() != ".refusal") continue;
      for_each_item(without_padding(read_padded(path)),
                    [&](std::string_view text) { reason = unescape(text).text + "."; });
    }
  }
  if (gone) throw Error("it has ended.");
  fs::remove(request, gone);
  std::vector<std::string> paths;
  for (const Spooled& spooled : list_spooled(place)) {
    paths.push_back(save_recording(folder, recording_name(spooled), [&](const std::string& draft) {
      write_recording(spooled, samples_of(spooled, sampler ? &*sampler : nullptr), draft);
    }));
  }
  fs::remove_all(place, gone);
  if (paths.empty()) throw Error(reason);
  std::ranges::sort(paths);
  return paths;
}

}  // namespace ridgeline
