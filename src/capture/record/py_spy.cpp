#include "capture/record/py_spy.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "base/environment.h"
#include "capture/record/spool.h"
#include "decode/json_file.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;

constexpr int kSamplesPerS = 50;
constexpr int kGraceS = 20;

pid_t spawn(std::vector<std::string> words, const std::string& out, const std::string& errors) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  constexpr int kAnew = O_WRONLY | O_CREAT | O_TRUNC;
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), kAnew, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, errors.c_str(), kAnew, 0600);
  pid_t pid = 0;
  const int fault = posix_spawn(&pid, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (fault != 0)
    throw Error(
        fmt::format("cannot run {}: {}.", words[0], std::generic_category().message(fault)));
  return pid;
}

bool ends_well(pid_t pid, int seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) kill(pid, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return status == 0;
}

/// Without the function's class or scope, which only some releases give.
std::string frame_from(std::string_view frame, std::string_view file_key) {
  const std::string name = unescape(member_of(frame, {"name"})).text;
  return fmt::format("{}({}): {}", unescape(member_of(frame, {file_key})).text,
                     member_of(frame, {"line"}), name.substr(name.rfind('.') + 1));
}

}  // namespace

PySpy::PySpy(const std::string& python, std::string scratch) : scratch_(std::move(scratch)) {
  std::error_code unknown;
  const std::string folders = fmt::format(
      "{}:{}:{}", fs::path(python).parent_path().string(),
      fs::read_symlink("/proc/self/exe", unknown).parent_path().string(), environment("PATH"));
  for (const std::string_view folder : split(folders, ':')) {
    const std::string path = std::string(folder) + "/py-spy";
    if (program_.empty() && folder.starts_with('/') && access(path.c_str(), X_OK) == 0)
      program_ = path;
  }
}

std::string PySpy::run(int pid, std::vector<std::string> words, const std::string& output,
                       int seconds) const {
  const std::string stem = fmt::format("{}/{}.spy", scratch_, pid);
  words.insert(words.begin(), program_);
  append(words, {"--nonblocking", "--full-filenames", "--pid", std::to_string(pid)});
  if (ends_well(spawn(words, stem + "-out", stem + "-errors"), seconds + kGraceS))
    return read_padded(output.empty() ? stem + "-out" : output);
  const std::string errors = read_padded(stem + "-errors").c_str();
  if (contains(lower_case(errors), "permission denied"))
    throw Error(fmt::format(
        "process {} may not be read. Run as root, set kernel.yama.ptrace_scope to 0, or give its "
        "container SYS_PTRACE.",
        pid));
  throw Error(
      fmt::format("py-spy cannot read process {}: {}", pid, errors.substr(0, errors.find('\n'))));
}

std::vector<ThreadStack> PySpy::dump(int pid) const {
  const std::string text = run(pid, {"dump", "--json"}, "", 0);
  std::vector<ThreadStack> threads;
  for_each_item(without_padding(text), [&](std::string_view thread) {
    ThreadStack& stack =
        threads.emplace_back(parse_scaled(member_of(thread, {"thread_id"})).value_or(0),
                             member_of(thread, {"owns_gil"}) == "true");
    for_each_item(member_of(thread, {"frames"}), [&](std::string_view frame) {
      stack.frames.insert(stack.frames.begin(), frame_from(frame, "filename"));
    });
  });
  return threads;
}

std::vector<ThreadSamples> PySpy::record(int pid, int seconds) const {
  const std::string path = fmt::format("{}/{}.samples", scratch_, pid);
  const std::string text =
      run(pid,
          {"record", "--idle", "--format", "speedscope", "--output", path, "--rate",
           std::to_string(kSamplesPerS), "--duration", std::to_string(seconds)},
          path, seconds);
  std::vector<std::string> frames;
  for_each_item(member_of(without_padding(text), {"shared", "frames"}),
                [&](std::string_view frame) { frames.push_back(frame_from(frame, "file")); });
  std::vector<ThreadSamples> threads;
  for_each_item(member_of(without_padding(text), {"profiles"}), [&](std::string_view profile) {
    ThreadSamples& thread = threads.emplace_back(unescape(member_of(profile, {"name"})).text);
    for_each_item(member_of(profile, {"samples"}), [&](std::string_view sample) {
      std::vector<std::string> stack;
      for_each_item(sample, [&](std::string_view number) {
        const auto place = static_cast<size_t>(parse_scaled(number).value_or(-1));
        if (place < frames.size()) stack.push_back(frames[place]);
      });
      if (!stack.empty()) ++thread.counts[stack];
    });
  });
  return threads;
}

}  // namespace ridgeline
