#include "record/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <system_error>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    std::string line;  // "PID (NAME) STATE PARENT ..."
    if (!is_digit(entry.path().filename().string()[0])) continue;
    std::getline(std::ifstream(entry.path() / "stat"), line);
    const size_t name_end = line.rfind(") ");
    if (name_end != std::string::npos && std::atoi(line.c_str() + name_end + 3) == getpid())
      found.push_back(std::atoi(line.c_str()));
  }
  return found;
}

}  // namespace

HeldSignals::HeldSignals() {
  sigemptyset(&held_);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, SIGPIPE})
    sigaddset(&held_, signal);
  pthread_sigmask(SIG_BLOCK, &held_, &before_);
  std::signal(SIGCHLD, SIG_DFL);  // were it ignored, the job's exit code would be lost
}

HeldSignals::~HeldSignals() {
  // One that came with the job's end has had its effect.
  constexpr timespec kNoWait{};
  while (sigtimedwait(&held_, nullptr, &kNoWait) > 0) {
  }
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

Child::Child(const std::vector<std::string>& command, const Variables& variables,
             const HeldSignals& signals, const std::string& log)
    : signals_(signals) {
  std::vector<std::string> words = command;
  std::vector<std::string> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    if (!variables.contains(std::string(setting.substr(0, setting.find('=')))))
      settings.emplace_back(setting);
  }
  for (const auto& [name, value] : variables) settings.push_back(name + "=" + value);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &signals.before());
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | (log.empty() ? 0 : POSIX_SPAWN_SETSID));
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  if (!log.empty()) {
    posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, log.c_str(),
                                     O_WRONLY | O_CREAT | O_APPEND, 0666);
    posix_spawn_file_actions_adddup2(&streams, STDOUT_FILENO, STDERR_FILENO);
  }
  const int fault = posix_spawnp(&pid_, words[0].c_str(), &streams, &attributes,
                                 pointers_to(words).data(), pointers_to(settings).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
  if (fault != 0) {
    throw Error(fmt::format(
        "cannot run '{}': {}. Give the command after --, as in: ridgeline run -- python train.py",
        words[0], std::generic_category().message(fault)));
  }
}

std::optional<Exit> Child::wait_briefly() {
  constexpr timespec kMoment{0, 200'000'000};
  siginfo_t info{};
  const int signal = sigtimedwait(&signals_.held(), &info, &kMoment);
  // The terminal's signals, such as Ctrl-C, have reached the job already.
  const bool was_sent = info.si_code == SI_USER || info.si_code == SI_QUEUE;
  if (signal > 0 && signal != SIGCHLD && signal != SIGPIPE && was_sent) kill(pid_, signal);
  was_interrupted_ |=
      signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;

  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  return WIFSIGNALED(status) ? Exit{128 + WTERMSIG(status), WTERMSIG(status)}
                             : Exit{WEXITSTATUS(status)};
}

void Child::terminate() const { kill(pid_, SIGTERM); }

Reaper::Reaper() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

Reaper::~Reaper() {
  // As each dies, its own children become ours.
  for (std::vector<pid_t> found; !(found = children()).empty();) {
    for (const pid_t child : found) kill(child, SIGKILL);
    for (const pid_t child : found) waitpid(child, nullptr, 0);
  }
}

}  // namespace ridgeline
