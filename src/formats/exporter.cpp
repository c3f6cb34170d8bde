#include "formats/exporter.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/text.h"
#include "formats/scratch.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// Nothing if there is no such program, and otherwise whether it succeeded.
std::optional<bool> run_quietly(std::vector<std::string> words, const std::string& output) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT,
                                   0600);
  pid_t process = 0;
  const int fault =
      posix_spawnp(&process, pointers[0], &streams, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (fault != 0) return std::nullopt;
  int status = 0;
  return waitpid(process, &status, 0) == process && status == 0;
}

}  // namespace

std::optional<std::string> export_nvidia_report(const std::string& path, std::string_view head) {
  const bool is_systems = head.starts_with("NVIDIA Tegra Profiler") ||
                          path.ends_with(".nsys-rep") || path.ends_with(".qdrep");
  if (!is_systems && !head.starts_with(std::string_view("NVR\0", 4)) && !path.ends_with(".ncu-rep"))
    return std::nullopt;

  const Scratch scratch;
  const std::string result = scratch.folder("export") + "/result.sqlite";
  const std::string input = std::filesystem::absolute(path).string();
  const std::optional<bool> has_run =
      path == "-"  ? std::nullopt
      : is_systems ? run_quietly({"nsys", "export", "--type", "sqlite", "--output", result, input},
                                 "/dev/null")
                   : run_quietly({"ncu", "--import", input, "--csv", "--page", "raw",
                                  "--print-units", "base"},
                                 result);
  if (has_run == true) {
    std::ostringstream bytes;
    bytes << std::ifstream(result).rdbuf();
    return std::move(bytes).str();
  }
  const std::string file = path == "-" ? "FILE" : shell_quoted(path);
  throw Error(fmt::format(
      "it is a report that only {} can read, and that {}. Export it, and give the result: {}",
      is_systems ? "nsys" : "ncu", has_run ? "failed on it" : "is not installed here",
      is_systems ? "nsys export --type sqlite " + file
                 : "ncu --import " + file + " --csv --page raw --print-units base > counters.csv"));
}

}  // namespace ridgeline
