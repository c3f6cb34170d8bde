#include "isolation/isolation.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <fstream>
#include <map>

#include "base/environment.h"
#include "base/lists.h"
#include "base/text.h"
#include "isolation/kept.h"
#include "isolation/mounts.h"
#include "isolation/overlay.h"
#include "isolation/preload.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;
using isolation::Paths;
using isolation::resolved;

/// Where a layer may go, best first. A trial can write whole checkpoints, so a disk with room comes
/// before a small /tmp, and before memory.
Paths places_for_layers(const std::string& output) {
  constexpr double kAmpleBytes = 50e9;
  if (const std::string given = environment("RIDGELINE_LAYER"); !given.empty())
    return {resolved(given)};
  const std::vector<isolation::Mount> mounts = isolation::visible_mounts();
  std::multimap<std::pair<bool, double>, std::string, std::greater<>> ranked;
  for (const std::string& folder :
       {environment("TMPDIR"), std::string("/tmp"), std::string("/var/tmp"), output}) {
    struct statvfs disk {};
    if (statvfs(folder.c_str(), &disk) < 0 || (disk.f_flag & ST_NOEXEC) != 0) continue;
    const double free_bytes =
        static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize);
    // In whole gigabytes, so that two folders on one disk stay in order.
    const double room_gb = std::floor(std::min(free_bytes, kAmpleBytes) / 1e9);
    const std::string place = resolved(folder);
    ranked.insert({{!mount_of(place, mounts).is_in_memory(), room_gb}, place});
  }
  Paths places;
  for (const auto& [merit, place] : ranked) places.push_back(place);
  return places;
}

/// The folders that a job is likely to write in: the usual ones, and those that its command names.
Paths folders_used_by(const std::vector<std::string>& command) {
  std::vector<std::string> named{".", "/tmp", "/var/tmp", environment("HOME"),
                                 environment("TMPDIR")};
  for (const std::string& word : command) named.push_back(word.substr(word.find('=') + 1));
  Paths folders;
  for (const std::string& name : named) {
    fs::path folder = name.empty() ? "" : resolved(name);
    std::error_code absent;
    while (folder.has_relative_path() && !fs::is_directory(folder, absent))
      folder = folder.parent_path();
    if (access(folder.c_str(), W_OK) == 0) folders.push_back(folder);
  }
  return folders;
}

std::string unpack_library(const Scratch& scratch, std::string_view name,
                           const std::string& folder) {
  const auto files = embedded::preloaded_libraries();
  const auto file = std::find_if(files.begin(), files.end(),
                                 [&](const embedded::File& one) { return one.path == name; });
  return scratch.unpack(*file, folder);
}

constexpr std::string_view kLayerLibrary = "libridgeline_layer.so";
constexpr std::string_view kRenameLibrary = "libridgeline_rename.so";

}  // namespace

Isolation::Isolation(const IsolationSettings& settings) {
  if (settings.way == "none") return;
  kept_ = isolation::system_folders();
  std::vector<std::string> faults;
  if (isolation::is_within_any(resolved("."), kept_)) {
    faults.emplace_back("The working folder is in shared memory, which is never isolated.");
  } else {
    append(kept_, isolation::cache_folders());
    if (!settings.output.empty()) kept_.push_back(resolved(settings.output));
    used_ = folders_used_by(settings.command);

    std::vector ways{Way::kOverlay, Way::kPreload};
    if (settings.way != "auto") {
      ways = {settings.way == "overlay" ? Way::kOverlay : Way::kPreload};
    } else if (isolation::overlays_may_fail(used_)) {
      std::swap(ways[0], ways[1]);
    }
    const Paths places = places_for_layers(settings.output);
    for (const Way way : ways) {
      const std::string fault = settle_on(way, places);
      if (fault.empty()) return;
      faults.push_back((way == Way::kOverlay ? "By overlay: " : "By preload: ") + fault);
    }
  }
  way_ = Way::kNotAtAll;
  const std::string problem = "the job's files cannot be isolated. " + join(faults, " ");
  if (settings.way == "auto" && settings.consents &&
      settings.consents(problem + " Let the job change them for real?"))
    return;
  throw Error(problem + " To let the job change them for real, give --isolate none.");
}

std::string Isolation::settle_on(Way way, const Paths& places) {
  way_ = way;
  std::string first_fault;
  for (const std::string& place : places) {
    place_ = place;
    try {
      try_out();
      return "";
    } catch (const std::exception& error) {
      if (first_fault.empty()) first_fault = error.what();
    }
  }
  return places.empty() ? "no folder can hold a layer; set RIDGELINE_LAYER to one." : first_fault;
}

/// A shell adds to a file of ours. It must see that, and we must not.
void Isolation::try_out() const {
  const Scratch outside(Scratch::Removal::kEvenIfKilled, place_);
  const std::string file = outside.unpack({"file", "old"}, "");
  Isolation strict = *this;
  std::erase(strict.kept_, place_);  // the output folder, if layers go there
  if (isolation::is_within_any(place_, strict.kept_))
    throw Error(place_ + " cannot hold a layer; set RIDGELINE_LAYER to another folder.");
  strict.used_.push_back(outside.path());
  const Layer layer(strict, {});

  auto ends = Channel::pair();
  const pid_t shell = fork_to("try-out", [&] {
    dup2(*Descriptor(open("/dev/null", O_WRONLY)), STDERR_FILENO);
    try {
      const std::string preload = "LD_PRELOAD=" + layer.enter();
      const std::array<const char*, 2> variables{preload.c_str()};
      check_call(execle("/bin/sh", "sh", "-c",
                        R"(echo new >>"$0" && read -r s <"$0" && [ "$s" = oldnew ])", file.c_str(),
                        nullptr, variables.data()),
                 "run /bin/sh");
    } catch (const std::exception& error) {
      ends.second.send(error.what());
    }
  });
  ends.second = Channel();
  constexpr int kPatienceMs = 10'000;  // a dead network filesystem never answers
  const std::string fault = ends.first.receive(kPatienceMs).value_or("it takes too long.");
  if (!fault.empty()) kill(shell, SIGKILL);
  int status = 0;
  waitpid(shell, &status, 0);
  if (!fault.empty()) throw Error(fault);
  std::string text;
  std::getline(std::ifstream(file), text);
  if (status != 0 || text != "old") throw Error("a write did not go to a layer in " + place_ + ".");
}

std::string Isolation::description() const {
  if (way_ == Way::kNotAtAll) return "the job is not isolated, and will change its files for real.";
  const char* way = way_ == Way::kOverlay       ? "overlay mounts"
                    : isolation::has_landlock() ? "a preloaded library and Landlock"
                                                : "a preloaded library";
  return fmt::format(
      "the job is isolated by {}: what it writes goes to a layer in {}, and is thrown away.{}", way,
      place_,
      way_ == Way::kPreload && !isolation::has_landlock()
          ? " This kernel has no Landlock, so a statically linked program can still change files."
          : "");
}

bool Isolation::may_explain(std::string_view error) const {
  return is_in_force() &&
         contains_any(error, {"Permission denied", "Operation not permitted",
                              "Read-only file system", "resource busy", "Value too large",
                              "cross-device link", "No space left", "Bad system call"});
}

Layer::Layer(const Isolation& isolation, const std::vector<std::string>& kept)
    : isolation_(isolation),
      kept_(isolation.kept_),
      scratch_(Scratch::Removal::kEvenIfKilled, isolation.place_) {
  for (const std::string& folder : kept) kept_.push_back(resolved(folder));
  std::erase_if(kept_, [](const std::string& folder) { return access(folder.c_str(), F_OK) < 0; });
  if (isolation.way_ == Isolation::Way::kPreload) {
    unpack_library(scratch_, kLayerLibrary, "");
    isolation::prepare_for_library(scratch_, kept_);
  } else {
    unpack_library(scratch_, kRenameLibrary, isolation::kShownFolder);
  }
}

std::string Layer::enter() const {
  if (isolation_.way_ == Isolation::Way::kPreload) {
    isolation::refuse_other_writes(scratch_, kept_);
    return fmt::format("{}/{}", scratch_.path(), kLayerLibrary);
  }
  const bool renames_freely = isolation::enter_overlays(scratch_, kept_, isolation_.used_);
  return renames_freely ? "" : fmt::format("{}/{}", scratch_.path(), kRenameLibrary);
}

}  // namespace ridgeline
