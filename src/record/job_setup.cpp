#include "record/job_setup.h"

#include <array>
#include <ctime>
#include <filesystem>

#include "base/environment.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {

Variables install_hooks(const Scratch& scratch, const std::vector<std::string>& apply) {
  for (const embedded::File& file : embedded::python_hooks())
    scratch.unpack(file, file.path == "sitecustomize.py" ? "start" : "hooks/_ridgeline_hooks");
  const std::string python_path = environment("PYTHONPATH");
  return {{"PYTHONPATH", scratch.folder("start") + ":" + scratch.folder("hooks") +
                             (python_path.empty() ? "" : ":" + python_path)},
          {"RIDGELINE_SPOOL", scratch.folder("spool")},
          {"RIDGELINE_APPLY", join(apply, ",")}};
}

std::string output_folder(const std::string& given, const std::string& prefix) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (!given.empty()) {
    if (fs::exists(given, absent) && !(fs::is_directory(given) && fs::is_empty(given)))
      throw Error(given + ": it exists, and is not an empty folder. Choose another for --output.");
    return given;
  }
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 40> stamp{};
  std::strftime(stamp.data(), stamp.size(), "-%Y%m%d-%H%M%S", localtime_r(&now, &local));
  std::string name = prefix + stamp.data();
  for (int copy = 2; fs::exists(name, absent); ++copy)
    name = prefix + stamp.data() + "-" + std::to_string(copy);
  return name;
}

}  // namespace ridgeline
