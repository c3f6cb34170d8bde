#include "record/child.h"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "ridgeline/error.h"

namespace ridgeline {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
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

Child::Child(const std::vector<std::string>& command,
             const std::map<std::string, std::string>& variables, const HeldSignals& signals)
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
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int fault = posix_spawnp(&pid_, words[0].c_str(), nullptr, &attributes,
                                 pointers_to(words).data(), pointers_to(settings).data());
  posix_spawnattr_destroy(&attributes);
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
  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  return WIFSIGNALED(status) ? Exit{128 + WTERMSIG(status), WTERMSIG(status)}
                             : Exit{WEXITSTATUS(status)};
}

void Child::terminate() const { kill(pid_, SIGTERM); }

}  // namespace ridgeline
