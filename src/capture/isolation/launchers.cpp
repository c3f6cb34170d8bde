#include "capture/isolation/launchers.h"

#include <fmt/core.h>

namespace ridgeline::isolation {

std::string refusal_of(const std::string& name) {
  const Launcher kind = launcher_named(name);
  const char* where = kind == Launcher::kRemote      ? "on another machine"
                      : kind == Launcher::kContainer ? "in a container"
                                                     : "through another process";
  const std::string example = is_among(name, {"sbatch", "qsub", "bsub", "oarsub", "condor_submit"})
                                  ? "in the script that it is given, write"
                                  : fmt::format("as in: {} ...", name);
  return fmt::format(
      "{} starts a job {}, where its files cannot be isolated. Put ridgeline inside it, {} "
      "ridgeline COMMAND -- python train.py. To let the job change its files for real, give "
      "--isolate none.",
      name, where, example);
}

}  // namespace ridgeline::isolation
