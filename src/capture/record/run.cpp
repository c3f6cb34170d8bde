#include "capture/record/run.h"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <map>

#include "base/environment.h"
#include "base/io/output_file.h"
#include "base/io/scratch.h"
#include "capture/record/job_setup.h"
#include "capture/record/spool.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;

/// When the job last took a step, or else when it began. The hooks touch this file.
fs::file_time_type last_progress(const std::string& spool) {
  std::error_code absent;
  return fs::last_write_time(spool + "/stepped", absent);
}

Variables install_recorders(const Scratch& scratch, const RunSettings& settings) {
  Variables variables = install_hooks(scratch, settings.apply);
  variables.insert({{"RIDGELINE_RECORDER", settings.recorder},
                    {"RIDGELINE_SECONDS", fmt::format("{}", settings.seconds)},
                    {"RIDGELINE_TENSORS", settings.records_tensors ? "1" : ""},
                    {"RIDGELINE_MEMORY", settings.records_memory ? "1" : ""},
                    {"RIDGELINE_GRAPHS", settings.records_graphs ? "1" : ""},
                    {"RIDGELINE_WATCHER", settings.watch.judge ? std::to_string(getpid()) : ""},
                    {"RIDGELINE_STOP", settings.stop ? "1" : ""}});
  if (!environment("CUDA_INJECTION64_PATH").empty()) {
    settings.say(
        "another profiler is injected (CUDA_INJECTION64_PATH), and CUPTI serves only one. Kernels "
        "may be missing.");
    return variables;
  }
  const std::string collector = scratch.unpack(embedded::collector_library()[0], "lib");
  variables["CUDA_INJECTION64_PATH"] = collector;
  if (environment("NVTX_INJECTION64_PATH").empty()) variables["NVTX_INJECTION64_PATH"] = collector;
  return variables;
}

class SpoolCollector {
 public:
  SpoolCollector(const RunSettings& settings, std::string spool, std::string folder)
      : settings_(settings), spool_(std::move(spool)), folder_(std::move(folder)) {
    try {
      sampler_.emplace();
    } catch (const Error& error) {
      settings.say(std::string(error.what()) + " The job runs on, with no clock or power samples.");
    }
  }

  /// Saves the recordings that are complete or long in coming or, once the job has ended, all, and
  /// keeps them up to date. Returns whether all come from the collector and are complete.
  bool collect(bool job_has_ended) {
    bool is_pending = false;
    bool is_collected = !seen_.empty();
    try {
      for (const Spooled& spooled : list_spooled(spool_)) {
        is_collected &= spooled.recording.recorder == "cupti";
        is_pending |= !spooled.is_complete && !job_has_ended;
        if (seen_.contains(spooled.stem)) {
          bring_up_to_date(spooled);
        } else if (spooled.is_complete || job_has_ended || is_overdue(spooled)) {
          seen_[spooled.stem];
          save(spooled, job_has_ended);
        }
      }
    } catch (const std::exception& error) {
      settings_.say(std::string("a recording was lost: ") + error.what());
    }
    if (sampler_) sampler_->pause(!seen_.empty() && !is_pending);
    return is_collected && !is_pending;
  }

  std::vector<std::string> take_paths() { return std::move(paths_); }

 private:
  struct Saved {
    std::string path;
    std::vector<GpuSample> samples;  // the sampler forgets them
    fs::file_time_type written;
    bool is_complete = false;
  };

  static fs::file_time_type last_written(const Spooled& spooled) {
    std::error_code absent;
    return std::max({fs::last_write_time(spooled.stem + ".facts", absent),
                     fs::last_write_time(spooled.stem + ".account", absent),
                     fs::last_write_time(spooled.stem + ".auto", absent)});
  }

  /// Long steps, or a hang, may put off its end until a scheduler has killed us with the job.
  bool is_overdue(const Spooled& spooled) const {
    constexpr std::chrono::seconds kLongestUnsaved{10};
    std::error_code absent;
    return spooled.recording.recorder == "torch" && !settings_.stop &&
           fs::file_time_type::clock::now() - fs::last_write_time(spooled.stem + ".trace", absent) >
               kLongestUnsaved;
  }

  /// The run profile goes on to the job's end.
  void bring_up_to_date(const Spooled& spooled) {
    Saved& saved = seen_.at(spooled.stem);
    const fs::file_time_type written = last_written(spooled);
    if (saved.path.empty() || spooled.recording.recorder != "torch" ||
        std::exchange(saved.written, written) == written)
      return;
    if (!std::exchange(saved.is_complete, spooled.is_complete))
      saved.samples = samples_of(spooled, sampler_ ? &*sampler_ : nullptr);
    write_recording(spooled, saved.samples, saved.path);
  }

  void save(const Spooled& spooled, bool job_has_ended) {
    const std::string process = fs::path(spooled.stem).filename().string();
    std::string name = recording_name(spooled);
    if (fs::exists(fmt::format("{}/{}.json.gz", folder_, name))) name = "process" + process;
    const fs::file_time_type written = last_written(spooled);
    std::vector<GpuSample> samples = samples_of(spooled, sampler_ ? &*sampler_ : nullptr);
    const std::string path = save_recording(
        folder_, name, [&](const std::string& draft) { write_recording(spooled, samples, draft); });
    paths_.push_back(path);
    seen_[spooled.stem] = {path, std::move(samples), written, spooled.is_complete};
    const bool runs_on = !job_has_ended && !settings_.stop && !process.ends_with("out-of-memory");
    settings_.say("saved " + path +
                  (runs_on && paths_.size() == 1
                       ? ". The job runs on; `ridgeline report " + folder_ + "` works now."
                       : ""));
  }

  const RunSettings& settings_;
  std::string spool_;
  std::string folder_;
  std::optional<Sampler> sampler_;
  std::map<std::string, Saved> seen_;  // by stem
  std::vector<std::string> paths_;
};

}  // namespace

RunResult run_and_record(const RunSettings& settings, const std::string& folder,
                         const Isolation* isolation) {
  const bool is_isolated = isolation != nullptr && isolation->is_in_force();
  const HeldSignals signals;
  // Any other job outlives us if we are killed, and needs its hooks.
  const Scratch scratch(is_isolated ? Scratch::Removal::kEvenIfKilled
                                    : Scratch::Removal::kOnDestruction);
  const Variables variables = install_recorders(scratch, settings);
  std::optional<MetricsServer> metrics;
  if (!settings.watch.prometheus.empty())
    settings.say("serving " + metrics.emplace(settings.watch.prometheus).url());
  Child job(settings.command, variables, signals,
            {.isolation = isolation, .kept = {scratch.path()}});
  const std::string spool = scratch.folder("spool");
  write_file(spool + "/stepped", "");
  SpoolCollector harvest(settings, spool, folder);
  Watcher watcher(settings.watch, {spool, folder}, metrics ? &*metrics : nullptr, settings.say);

  std::optional<Exit> exit;
  bool was_stopped = false;
  while (!(exit = job.wait_briefly())) {
    const std::chrono::duration<double> idle =
        fs::file_time_type::clock::now() - last_progress(spool);
    if (is_isolated && idle.count() > settings.patience_s + settings.seconds) {
      settings.say(fmt::format(
          "no step was found in {:g} s, so the job is ended. If it is slow to start, raise "
          "--patience.{}",
          settings.patience_s, job.keep_files(folder)));
      harvest.collect(true);
      std::vector<std::string> saved = harvest.take_paths();
      return {{.code = saved.empty() ? 1 : 0}, saved, watcher.finish()};
    }
    if (job.was_interrupted()) watcher.note_interruption();
    // The hooks end a Python job themselves, between two steps.
    if (!harvest.collect(false) || !settings.stop || was_stopped) continue;
    job.terminate();
    was_stopped = true;
  }
  // Ranks that are stopped do not all go at once.
  if (job.was_interrupted() || (settings.stop && exit->code == 0)) watcher.note_interruption();
  const std::string hang_file = watcher.finish();
  harvest.collect(true);
  RunResult result{was_stopped && exit->signal == SIGTERM ? Exit{} : *exit, harvest.take_paths(),
                   hang_file};
  if (is_isolated && result.recordings.empty() && exit->code == 0)
    settings.say("the job ran to its end, and changed no real file." + job.keep_files(folder));
  return result;
}

}  // namespace ridgeline
