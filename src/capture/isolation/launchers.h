#pragma once

// Programs that have a job started out of isolation's reach. The preloaded libraries ask this too,
// after `vfork`, so only `refusal_of` allocates.

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace ridgeline::isolation {

/// Beside a layer's library. It holds the name of a launcher that the job has tried to run.
constexpr std::string_view kRefusedFile = "/refused";

enum class Launcher : uint8_t { kNone, kScheduler, kRemote, kContainer, kService };

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

inline Launcher launcher_named(std::string_view name) {
  if (is_among(name, {"srun", "sbatch", "salloc", "qsub", "qrsh", "pbsdsh", "bsub", "blaunch",
                      "jsrun", "aprun", "oarsub", "condor_submit", "condor_run", "kubectl"}))
    return Launcher::kScheduler;
  if (is_among(name, {"ssh", "rsh", "mosh", "oarsh", "pdsh", "pssh", "parallel-ssh", "clush"}))
    return Launcher::kRemote;
  if (is_among(name, {"docker",
                      "docker-compose",
                      "nvidia-docker",
                      "podman",
                      "podman-compose",
                      "podman-hpc",
                      "nerdctl",
                      "ctr",
                      "apptainer",
                      "singularity",
                      "run-singularity",
                      "enroot",
                      "ch-run",
                      "shifter",
                      "sarus",
                      "udocker",
                      "lxc",
                      "lxc-attach",
                      "incus",
                      "systemd-nspawn"}))
    return Launcher::kContainer;
  if (is_among(name, {"systemd-run", "machinectl", "nsenter", "tmux"})) return Launcher::kService;
  return Launcher::kNone;
}

/// `first` and `second` are its arguments, or "". One that is only asked a question starts nothing.
inline bool escapes(std::string_view name, std::string_view first, std::string_view second) {
  const Launcher kind = launcher_named(name);
  if (kind == Launcher::kNone) return false;
  if (second.empty() && is_among(first, {"--version", "-V", "--help"})) return false;
  return kind != Launcher::kContainer ||
         !is_among(first, {"version", "info", "ps", "images", "inspect"});
}

/// Says why it is refused, and how to put ridgeline inside it.
std::string refusal_of(const std::string& name);

}  // namespace ridgeline::isolation
