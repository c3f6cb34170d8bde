#include "capture/isolation/isolation.h"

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
#include "capture/isolation/changes.h"
#include "capture/isolation/launchers.h"
#include "capture/isolation/mounts.h"
#include "capture/isolation/overlay.h"
#include "capture/isolation/preload.h"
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

/// The folders that a job is likely to write in: the usual ones, the caches, and those that its
/// command names.
Paths folders_used_by(const std::vector<std::string>& command,
                      const std::vector<isolation::Cache>& caches) {
  std::vector<std::string> named{".", "/tmp", "/var/tmp", environment("HOME"),
                                 environment("TMPDIR")};
  for (const std::string& word : command) named.push_back(word.substr(word.find('=') + 1));
  for (const isolation::Cache& cache : caches) named.push_back(cache.folder);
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

/// With no links, or "" if there is no such program.
std::string program_path(const std::string& name) {
  if (contains(name, "/")) return resolved(name);
  const std::string folders = environment("PATH");
  for (const std::string_view folder : split(folders, ':')) {
    const fs::path path = fs::path(folder) / name;
    if (access(path.c_str(), X_OK) == 0) return resolved(path);
  }
  return "";
}

std::string unpack_library(const Scratch& scratch, std::string_view name,
                           const std::string& folder) {
  const auto files = embedded::preloaded_libraries();
  const auto file = std::find_if(files.begin(), files.end(),
                                 [&](const embedded::File& one) { return one.path == name; });
  return scratch.unpack(*file, folder);
}

constexpr std::string_view kLayerLibrary = "libridgeline_layer.so";
constexpr std::string_view kOverlayLibrary = "libridgeline_overlay.so";
constexpr std::string_view kLeak =
    "this kernel has no Landlock, so a statically linked program, or code that calls the kernel "
    "directly, changes files for real.";

/// The libraries see a launcher that the job itself runs.
void check_command(std::vector<std::string> command) {
  command.resize(std::max<size_t>(command.size(), 3));
  for (const std::string& name : {file_name(command[0]), file_name(program_path(command[0]))}) {
    if (isolation::escapes(name, command[1], command[2])) throw Error(isolation::refusal_of(name));
  }
}

}  // namespace

Isolation::Isolation(const IsolationSettings& settings) {
  if (settings.way == "none") return;
  check_command(settings.command);
  using Purpose = IsolationSettings::Purpose;
  const bool is_simulated = settings.purpose == Purpose::kSimulation;
  has_peers_ = !is_simulated && isolation::has_peers_in_shared_memory();
  real_ = isolation::system_paths(has_peers_);
  caches_ = isolation::caches_in_use();
  used_ = folders_used_by(settings.command, caches_);
  if (is_simulated) std::erase_if(caches_, std::mem_fn(&isolation::Cache::holds_gpu_code));

  std::vector ways{Way::kOverlay, Way::kPreload};
  std::vector<std::string> faults;
  const bool would_leak = settings.way == "auto" && !isolation::has_landlock();
  if (real_.holds(resolved("."))) {
    ways.clear();
    faults.emplace_back("The working folder is one that the job must share.");
  } else if (settings.way != "auto") {
    ways = {settings.way == "overlay" ? Way::kOverlay : Way::kPreload};
  } else if (would_leak) {
    ways = {Way::kOverlay};
    faults.push_back(fmt::format("By preload: {} To accept that, give --isolate preload.", kLeak));
  } else if (isolation::overlays_may_fail(used_)) {
    std::swap(ways[0], ways[1]);
  }
  const Paths places = places_for_layers(settings.output);
  for (const Way way : ways) {
    const std::string fault = settle_on(way, places);
    if (fault.empty()) return;
    faults.push_back((way == Way::kOverlay ? "By overlay: " : "By preload: ") + fault);
  }
  const std::string problem = "the job's files cannot be isolated. " + join(faults, " ");
  if (settings.way != "auto" || !settings.consents ||
      !settings.consents(problem + " Let the job change them for real?"))
    throw Error(problem + " To let the job change them for real, give --isolate none.");
  // Some protection is better than none.
  if (!would_leak || !settle_on(Way::kPreload, places).empty()) way_ = Way::kNotAtAll;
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
  std::erase(strict.real_.kept, place_);  // the output folder, if layers go there
  if (strict.real_.holds(place_))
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
  const std::string fate = fmt::format("to a layer in {}, and is thrown away.", place_);
  const std::string exceptions = fmt::format(
      " Only verified downloads and compiled code are added to their caches.{}",
      has_peers_ ? " New files in /dev/shm are real, since other processes need them." : "");
  if (way_ == Way::kPreload && !isolation::has_landlock())
    return fmt::format("the job is not fully isolated: {} What it writes through glibc goes {}{}",
                       kLeak, fate, exceptions);
  return fmt::format("the job is isolated by {}: what it writes goes {}{}",
                     way_ == Way::kOverlay ? "overlay mounts" : "a preloaded library and Landlock",
                     fate, exceptions);
}

bool Isolation::may_explain(std::string_view error) const {
  return is_in_force() &&
         contains_any(error, {"Permission denied", "Operation not permitted",
                              "Read-only file system", "resource busy", "Value too large",
                              "cross-device link", "No space left", "Bad system call"});
}

Layer::Layer(const Isolation& isolation, const std::vector<std::string>& kept)
    : isolation_(isolation),
      real_(isolation.real_),
      scratch_(Scratch::Removal::kEvenIfKilled, isolation.place_) {
  for (const std::string& folder : kept) real_.kept.push_back(resolved(folder));
  std::erase_if(real_.kept,
                [](const std::string& folder) { return access(folder.c_str(), F_OK) < 0; });
  if (!is_preloaded()) {
    unpack_library(scratch_, kOverlayLibrary, isolation::kShownFolder);
    return;
  }
  const std::string shared = isolation::shared_memory();
  if (!shared.empty() && !real_.holds(shared))
    memory_.emplace(Scratch::Removal::kEvenIfKilled, shared);
  unpack_library(scratch_, kLayerLibrary, "");
  isolation::prepare_for_library(scratch_, memory(), real_);
}

std::string Layer::enter() const {
  if (is_preloaded()) {
    isolation::refuse_other_writes(scratch_, memory(), real_);
  } else {
    isolation::enter_overlays(scratch_, real_, isolation_.used_);
  }
  return fmt::format("{}/{}", scratch_.path(), is_preloaded() ? kLayerLibrary : kOverlayLibrary);
}

void Layer::check_launchers() const {
  std::ifstream file(fmt::format("{}/{}{}", scratch_.path(),
                                 is_preloaded() ? "" : isolation::kShownFolder,
                                 isolation::kRefusedFile));
  if (std::string name; std::getline(file, name)) throw Error(isolation::refusal_of(name));
}

std::vector<isolation::Written> Layer::written() const {
  if (!is_preloaded()) return isolation::written_to_overlays(scratch_);
  return {{"/", scratch_.path() + std::string(isolation::kOwnFiles)}};
}

void Layer::add_to_caches(bool was_cut_short) const {
  const std::vector<isolation::Written> all = written();
  for (const isolation::Cache& cache : isolation_.caches_)
    isolation::add_to_cache(cache, all, was_cut_short);
}

size_t Layer::copy_to(const std::string& folder) const {
  isolation::Paths caches;
  for (const isolation::Cache& cache : isolation_.caches_) caches.push_back(cache.folder);
  return isolation::copy_written(written(), caches, folder);
}

}  // namespace ridgeline
