#include "base/io/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <vector>

#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// `ps` shows the memory in which the command line came.
void show_as(const std::string& title) {
  prctl(PR_SET_NAME, title.substr(0, title.find(' ')).c_str());
  std::ifstream file("/proc/self/cmdline");
  const std::string words(std::istreambuf_iterator<char>(file), {});
  if (words.empty() || words.c_str() != std::string_view(program_invocation_name)) return;
  std::fill_n(program_invocation_name, words.size(), '\0');
  title.copy(program_invocation_name, words.size() - 1);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// Above the standard streams, which may have been closed when we were started.
Channel::Channel(int socket) : socket_(fcntl(socket, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) {
  close(socket);
}

std::pair<Channel, Channel> Channel::pair() {
  std::array<int, 2> ends{};
  check_call(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), "make a socket");
  return {Channel(ends[0]), Channel(ends[1])};
}

void Channel::send(std::string_view message) const {
  ::send(*socket_, message.data(), message.size(), MSG_NOSIGNAL);
}

std::optional<std::string> Channel::receive(int timeout_ms) const {
  pollfd wanted{*socket_, POLLIN, 0};
  if (TEMP_FAILURE_RETRY(poll(&wanted, 1, timeout_ms)) <= 0) return std::nullopt;
  std::array<char, 4096> message{};
  const ssize_t size = recv(*socket_, message.data(), message.size(), 0);
  return std::string(message.data(), static_cast<size_t>(std::max<ssize_t>(size, 0)));
}

pid_t fork_to(const std::string& title, const std::function<void()>& work) {
  sigset_t all{};
  sigset_t before{};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t copy = fork();
  if (copy == 0) {
    try {
      show_as(title);
      work();
    } catch (const std::exception&) {
      _exit(1);
    }
    _exit(0);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  check_call(copy, "start a process");
  return copy;
}

std::optional<bool> run_program(std::vector<std::string> words, const std::string& output,
                                const std::string& errors) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  const auto send = [&](int stream, const std::string& path) {
    posix_spawn_file_actions_addopen(&streams, stream, path.c_str(), O_WRONLY | O_CREAT, 0600);
  };
  send(STDOUT_FILENO, output);
  if (!errors.empty()) send(STDERR_FILENO, errors);
  pid_t process = 0;
  const int fault =
      posix_spawnp(&process, pointers[0], &streams, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (fault != 0) return std::nullopt;
  int status = 0;
  return waitpid(process, &status, 0) == process && status == 0;
}

void close_all_but(int descriptor) {
  std::vector<int> open{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", absent))
    open.push_back(std::stoi(entry.path().filename()));
  for (const int number : open) {
    if (number != descriptor) close(number);
  }
}

void check_call(long result, std::string_view doing) {
  if (result >= 0) return;
  const std::string reason = std::generic_category().message(errno);
  throw Error("cannot " + std::string(doing) + ": " + reason + ".");
}

}  // namespace ridgeline
