#include "search/tune/job_version.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/environment.h"
#include "base/lists.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

std::vector<std::string> command_for(const JobVersion& version, std::vector<std::string> command,
                                     const Isolation& isolation) {
  append(command, version.more_arguments);
  if (version.folder.empty()) return command;
  if (!isolation.is_in_force())
    throw Error("another version of the job can run only isolated. Leave out --isolate none.");
  // The link itself still leads to this program if an upgrade has replaced its file.
  command.insert(command.begin(),
                 {"/proc/self/exe", std::string(kBecomeVersion), version.root, version.folder});
  return command;
}

void become_version(std::span<char* const> words) {
  // Both ways of isolating preload a library.
  if (words.size() < 4 || !contains(environment("LD_PRELOAD"), "libridgeline_"))
    throw Error(std::string(kBecomeVersion) + " is for ridgeline's own use.");
  const fs::path root = words[0];
  const fs::path folder = words[1];
  for (const std::string& path : paths_listed_in(folder / "removed")) fs::remove(root / path);
  // Python takes bytecode for current if its source has the same size, and time in whole seconds.
  const auto later = fs::file_time_type::clock::now() + std::chrono::seconds(1);
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder / "files")) {
    if (!file.is_symlink() && file.is_directory()) continue;
    const fs::path target = root / file.path().lexically_relative(folder / "files");
    fs::create_directories(target.parent_path());
    fs::remove(target);
    fs::copy(file, target, fs::copy_options::copy_symlinks);
    if (!file.is_symlink()) fs::last_write_time(target, later);
  }
  check_call(execvp(words[2], &words[2]), std::string("run '") + words[2] + "'");
  std::terminate();
}

std::vector<std::string> paths_listed_in(const std::string& file) {
  std::ifstream list(file);
  std::vector<std::string> paths;
  for (std::string path; std::getline(list, path, '\0');) paths.push_back(path);
  return paths;
}

}  // namespace ridgeline
