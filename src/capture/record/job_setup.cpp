#include "capture/record/job_setup.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <random>

#include "base/environment.h"
#include "base/text.h"
#include "capture/record/live_folder.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

Variables install_hooks(const Scratch& scratch, const std::vector<std::string>& apply) {
  for (const embedded::File& file : embedded::python_hooks())
    scratch.unpack(file, file.path == "sitecustomize.py" ? "start" : "hooks/_ridgeline_hooks");
  const std::string python_path = environment("PYTHONPATH");
  return {{"PYTHONPATH", scratch.folder("start") + ":" + scratch.folder("hooks") +
                             (python_path.empty() ? "" : ":" + python_path)},
          {"RIDGELINE_SPOOL", scratch.folder("spool")},
          {"RIDGELINE_APPLY", join(apply, ",")}};
}

OutputFolder::OutputFolder(const std::string& given, const std::string& prefix, Use use)
    : path_(given) {
  std::error_code fault = given.empty() ? make_named(prefix) : make_given(use);
  if (!fault && access(path_.c_str(), W_OK | X_OK) < 0) fault = {errno, std::generic_category()};
  if (!fault) {
    claim(use);
    return;
  }
  remove_made();
  throw Error(fmt::format("{}: cannot write in that folder: {}. Choose another with --output.",
                          path_, fault.message()));
}

OutputFolder::~OutputFolder() { remove_made(); }

std::error_code OutputFolder::make_given(Use use) {
  std::error_code fault;
  if (fs::exists(path_, fault) && !(fs::is_directory(path_, fault) && fs::is_empty(path_, fault)) &&
      !(use == Use::kWithOtherRanks && awaits_other_nodes(path_)))
    throw Error(path_ + ": it exists, and is not an empty folder. Choose another for --output.");
  fs::path way;
  for (const fs::path& part : fs::path(path_)) {
    way /= part;
    if (!fs::exists(way, fault) && fs::create_directory(way, fault))
      made_.insert(made_.begin(), way);
    if (fault) break;
  }
  return fault;
}

std::error_code OutputFolder::make_named(const std::string& prefix) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 40> stamp{};
  std::strftime(stamp.data(), stamp.size(), "-%Y%m%d-%H%M%S", localtime_r(&now, &local));
  path_ = prefix + stamp.data();
  for (int copy = 2; mkdir(path_.c_str(), ACCESSPERMS) < 0; ++copy) {
    if (errno != EEXIST) return {errno, std::generic_category()};
    path_ = prefix + stamp.data() + "-" + std::to_string(copy);
  }
  made_ = {path_};
  return {};
}

void OutputFolder::claim(Use use) {
  lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(*lock_, (use == Use::kAlone ? LOCK_EX : LOCK_SH) | LOCK_NB) < 0 && errno == EWOULDBLOCK)
    throw Error(path_ + ": another run is writing there. Choose another folder for --output.");
}

void OutputFolder::remove_made() const {
  for (const std::string& folder : made_) rmdir(folder.c_str());
}

std::string save_recording(const std::string& folder, const std::string& name,
                           const std::function<void(const std::string& path)>& write) {
  fs::create_directories(folder);
  // A dot hides it from `report`, and a link never replaces a file.
  const std::string draft = fmt::format("{}/.{:x}.json.gz", folder, std::random_device()());
  write(draft);
  for (int copy = 1;; ++copy) {
    std::string path =
        fmt::format("{}/{}{}.json.gz", folder, name, copy == 1 ? "" : fmt::format("-{}", copy));
    if (link(draft.c_str(), path.c_str()) == 0) {
      fs::remove(draft);
    } else if (errno == EEXIST || fs::exists(path)) {
      continue;
    } else {
      fs::rename(draft, path);  // this filesystem has no links
    }
    return path;
  }
}

}  // namespace ridgeline
