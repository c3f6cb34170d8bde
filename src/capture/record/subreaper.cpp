#include "capture/record/subreaper.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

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

void end_descendants() {
  // As each dies, its own children become ours.
  for (std::vector<pid_t> found; !(found = children()).empty();) {
    std::erase_if(found, [](pid_t child) { return kill(child, SIGKILL) < 0; });
    if (found.empty()) return;  // the rest are another user's
    for (const pid_t child : found) waitpid(child, nullptr, 0);
  }
}

/// Reports the job's end, and returns when the channel closes.
void watch(pid_t job, pid_t owner, const Channel& channel) {
  sigset_t ended{};
  sigemptyset(&ended);
  sigaddset(&ended, SIGCHLD);
  const Descriptor deaths(signalfd(-1, &ended, SFD_NONBLOCK));
  std::array<pollfd, 2> events{{{channel.descriptor(), POLLIN, 0}, {*deaths, POLLIN, 0}}};
  while (events[0].revents == 0) {
    signalfd_siginfo info{};
    while (read(*deaths, &info, sizeof info) > 0) {
    }
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (child != job) continue;
      channel.send(std::to_string(status));
      if (getppid() == owner) kill(owner, SIGCHLD);
    }
    poll(events.data(), events.size(), -1);
  }
}

}  // namespace

Exit Exit::of(int status) {
  return WIFSIGNALED(status) ? Exit{128 + WTERMSIG(status), WTERMSIG(status)}
                             : Exit{WEXITSTATUS(status)};
}

Subreaper::Subreaper(const std::function<pid_t()>& start) {
  auto ends = Channel::pair();
  const pid_t owner = getpid();
  pid_ = fork_to("keeper", [&] {
    ends.first = Channel();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    const pid_t job = start();
    setsid();  // out of reach of what kills our process group
    ends.second.send(std::to_string(job));
    watch(job, owner, ends.second);
    end_descendants();
  });
  channel_ = std::move(ends.first);
  ends.second = Channel();
  job_ = std::atoi(channel_.receive().value_or("").c_str());
  if (job_ <= 0) throw Error("cannot start a process.");
}

Subreaper::~Subreaper() {
  channel_.send("end");  // a later copy of us may hold the channel open
  waitpid(pid_, nullptr, 0);
}

std::optional<Exit> Subreaper::exit_so_far() const {
  const std::optional<std::string> status = channel_.receive(0);
  if (!status) return std::nullopt;
  return Exit::of(status->empty() ? SIGKILL
                                  : std::stoi(*status));  // the job dies with its subreaper
}

}  // namespace ridgeline
