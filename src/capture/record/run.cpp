#include "capture/record/run.h"

#include <fmt/core.h>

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

  /// Saves the recordings that are complete or, once the job has ended, all. Returns whether all
  /// that there are come from the collector and are saved.
  bool collect(bool job_has_ended) {
    bool is_pending = false;
    bool is_collected = !seen_.empty();
    try {
      for (const Spooled& spooled : list_spooled(spool_)) {
        is_collected &= spooled.recording.recorder == "cupti";
        if (!spooled.is_complete && !job_has_ended) {
          is_pending = true;
        } else if (seen_.try_emplace(spooled.stem).second) {
          save(spooled, job_has_ended);
        } else if (job_has_ended) {
          bring_run_profile_up_to_date(spooled);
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
    fs::file_time_type run_profile_time;
  };

  static fs::file_time_type run_profile_time(const Spooled& spooled) {
    std::error_code absent;
    return fs::last_write_time(spooled.stem + ".account", absent);
  }

  /// The run profile has gone on to the job's end.
  void bring_run_profile_up_to_date(const Spooled& spooled) const {
    const Saved& saved = seen_.at(spooled.stem);
    if (!saved.path.empty() && run_profile_time(spooled) != saved.run_profile_time)
      write_recording(spooled, saved.samples, saved.path);
  }

  void save(const Spooled& spooled, bool job_has_ended) {
    const std::string process = fs::path(spooled.stem).filename().string();
    const std::optional<double> rank = spooled.recording.rank;
    std::string name = rank ? fmt::format("rank{:.0f}", *rank) : "process" + process;
    if (fs::exists(fmt::format("{}/{}.json.gz", folder_, name))) name = "process" + process;
    const fs::file_time_type profile_time = run_profile_time(spooled);
    std::vector<GpuSample> samples = samples_of(spooled, sampler_ ? &*sampler_ : nullptr);
    const std::string path = save_recording(
        folder_, name, [&](const std::string& draft) { write_recording(spooled, samples, draft); });
    paths_.push_back(path);
    seen_[spooled.stem] = {path, std::move(samples), profile_time};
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
  Child job(settings.command, variables, signals,
            {.isolation = isolation, .kept = {scratch.path()}});
  const std::string spool = scratch.folder("spool");
  write_file(spool + "/stepped", "");
  SpoolCollector harvest(settings, spool, folder);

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
      return {{.code = saved.empty() ? 1 : 0}, saved};
    }
    // The hooks end a Python job themselves, between two steps.
    if (!harvest.collect(false) || !settings.stop || was_stopped) continue;
    job.terminate();
    was_stopped = true;
  }
  harvest.collect(true);
  RunResult result{was_stopped && exit->signal == SIGTERM ? Exit{} : *exit, harvest.take_paths()};
  if (is_isolated && result.recordings.empty() && exit->code == 0)
    settings.say("the job ran to its end, and changed no real file." + job.keep_files(folder));
  return result;
}

}  // namespace ridgeline
