#include "capture/isolation/kept.h"

#include <unistd.h>

#include "base/environment.h"
#include "base/lists.h"
#include "base/text.h"

namespace ridgeline::isolation {
namespace {

namespace fs = std::filesystem;

/// The pipes to a shared GPU's server, or "".
std::string mps_pipes() {
  const std::string given = environment("CUDA_MPS_PIPE_DIRECTORY");
  const std::string folder = given.empty() ? "/tmp/nvidia-mps" : given;
  std::error_code absent;
  return fs::exists(folder + "/control", absent) ? resolved(folder) : "";
}

bool is_one_of_several_tasks() {
  // A shell from `srun --pty` is one task, whatever its allocation says.
  if (!environment("SLURM_PTY_PORT").empty() && environment("OMPI_COMM_WORLD_SIZE").empty())
    return false;
  const Words counts{"SLURM_STEP_TASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                     "LOCAL_WORLD_SIZE"};
  return any_in(counts, [](std::string_view name) {
    return std::atoi(environment(name.data()).c_str()) > 1;
  });
}

/// By the names that CUDA, NCCL and the MPI libraries give them.
bool is_peers_segment(std::string_view name) {
  const Words starts{"cuda.", "nccl-", "sem.",     "ucx_", "psm",   "mpich",
                     "ompi",  "pmix",  "open_mpi", "sm_",  "vader", "Intel_MPI"};
  return any_in(starts, [&](std::string_view start) { return name.starts_with(start); });
}

size_t depth_of_innermost(std::string_view path, const Paths& folders) {
  size_t depth = 0;
  for (const std::string& folder : folders)
    depth = std::max(depth, is_within(path, folder) ? folder.size() : 0);
  return depth;
}

}  // namespace

bool RealPaths::holds(std::string_view path) const {
  return depth_of_innermost(path, kept) > depth_of_innermost(path, guarded);
}

std::string shared_memory() { return access("/dev/shm/.", W_OK) == 0 ? resolved("/dev/shm") : ""; }

bool has_peers_in_shared_memory() { return !mps_pipes().empty() || is_one_of_several_tasks(); }

RealPaths system_paths(bool has_peers) {
  RealPaths real{{"/dev", "/proc", "/sys"}};
  if (const std::string pipes = mps_pipes(); !pipes.empty()) real.kept.push_back(pipes);
  const std::string memory = shared_memory();
  if (memory.empty()) return real;
  (has_peers ? real.kept : real.guarded).push_back(memory);
  if (!has_peers) return real;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(memory, gone)) {
    const fs::file_status status = entry.symlink_status(gone);
    if ((fs::is_directory(status) || fs::is_regular_file(status)) &&
        !is_peers_segment(entry.path().filename().string()) &&
        !is_within(mps_pipes(), entry.path().string()))
      real.guarded.push_back(entry.path());
  }
  return real;
}

}  // namespace ridgeline::isolation
