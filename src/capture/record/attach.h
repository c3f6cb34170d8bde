#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "capture/record/nvml.h"
#include "capture/record/processes.h"
#include "decode/timeline/rank_notes.h"
#include "ridgeline/results/common.h"

namespace ridgeline {

/// One of a job's Python processes, over some seconds.
struct SampledProcess {
  int pid = 0;
  std::optional<int> rank;
  int world_size = 0;
  double cores = 0;  // that it and its descendants used or waited for
  double io_bytes_per_s = 0;
  bool is_stopped = false;
  bool holds_gil = false;
  bool uses_gpu = false;
  bool takes_steps = false;                        // as its hooks count them, if it is under `run`
  std::map<std::vector<std::string>, int> stacks;  // of the thread that does the work, with counts
};

struct SampledGpu {
  Nvml::Device device;
  std::vector<GpuSample> samples;
  std::map<int, double> process_bytes;
};

struct OtherProcess {
  int pid = 0;
  std::string name;
  double cores = 0;
  double gpu_bytes = 0;
};

struct JobSamples {
  int seconds = 0;
  std::vector<SampledProcess> processes;
  std::vector<SampledGpu> gpus;
  std::vector<OtherProcess> others;  // that use a GPU or much of a core
  std::string spool;                 // if it runs under `run`
  std::vector<Note> warnings;
};

/// Only reads the job. Throws `Error` if no Python process of it can be read.
JobSamples sample_job(int pid, int seconds);

/// The ranks in the hang that `run` has found, or none.
std::vector<RankState> hang_under_run(const std::string& spool);

/// Has a job under `run` profile a few more steps, and saves those recordings. Throws `Error`, with
/// the reason, if there are none.
std::vector<std::string> record_again(const std::string& spool, const std::string& folder);

}  // namespace ridgeline
