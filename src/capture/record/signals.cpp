#include "capture/record/signals.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {
namespace {

constexpr timespec kNoWait{};

/// Such as SIGPIPE from a write of ours, or SIGXCPU for our own time.
bool is_our_own(const siginfo_t& info) {
  return info.si_signo == SIGCHLD || (info.si_code == SI_USER && info.si_pid == getpid()) ||
         (info.si_signo == SIGXCPU && info.si_code == SI_KERNEL);
}

/// Answers each question with the signals that have come since the last, one in each byte.
void bear_witness(const Channel& channel) {
  close_all_but(channel.descriptor());
  sigset_t all{};
  sigfillset(&all);
  while (channel.receive() != "") {
    std::string seen(1, '\0');  // an empty message would mean the end
    for (int signal = 0; (signal = sigtimedwait(&all, nullptr, &kNoWait)) > 0;)
      seen += static_cast<char>(signal);
    channel.send(seen);
  }
}

}  // namespace

HeldSignals::HeldSignals() {
  sigfillset(&held_);
  // Faults of our own, and the terminal's way to stop a whole group in the background.
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGTTIN, SIGTTOU})
    sigdelset(&held_, signal);
  pthread_sigmask(SIG_BLOCK, &held_, &before_);
  // Were it ignored, the job's exit code would be lost.
  ignored_children_ = std::signal(SIGCHLD, SIG_DFL) == SIG_IGN;
}

HeldSignals::~HeldSignals() {
  // One that came with the job's end has had its effect.
  while (sigtimedwait(&held_, nullptr, &kNoWait) > 0) {
  }
  release();
}

std::vector<siginfo_t> HeldSignals::wait_briefly() const {
  constexpr timespec kMoment{0, 200'000'000};
  // For one who signals each process of a service in turn to reach the rest.
  constexpr std::chrono::milliseconds kGrace{50};
  std::vector<siginfo_t> signals;
  siginfo_t info{};
  for (const timespec* wait = &kMoment; sigtimedwait(&held_, &info, wait) > 0; wait = &kNoWait) {
    if (is_our_own(info)) continue;
    if (signals.empty()) std::this_thread::sleep_for(kGrace);
    // Of these two the later one counts, as in the kernel.
    if (info.si_signo == SIGCONT)
      std::erase_if(signals, [](const siginfo_t& one) { return one.si_signo == SIGTSTP; });
    signals.push_back(info);
  }
  return signals;
}

void HeldSignals::release() const {
  if (ignored_children_) std::signal(SIGCHLD, SIG_IGN);
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

bool asks_to_end(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  if (signal == SIGHUP && action.sa_handler == SIG_IGN) return false;
  return any_in(std::array{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGXCPU},
                [&](int one) { return one == signal; });
}

void suspend() {
  sigset_t signals{};
  sigpending(&signals);
  if (sigismember(&signals, SIGCONT) == 1) return;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTSTP);
  std::raise(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

SignalSentinel::SignalSentinel(const std::vector<std::string>& command) : group_(getpgrp()) {
  auto ends = Channel::pair();
  pid_ = fork_to("witness of " + join(command, " "), [&] { bear_witness(ends.second); });
  channel_ = std::move(ends.first);
}

SignalSentinel::~SignalSentinel() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::vector<siginfo_t> SignalSentinel::missed_by(pid_t job, std::vector<siginfo_t> signals) {
  constexpr int kPatienceMs = 2000;
  channel_.send("?");
  std::string fresh = channel_.receive(kPatienceMs).value_or("");
  // A job that has left our group is followed, or at least left.
  if (const pid_t group = getpgid(job); group > 0 && group != group_) {
    if (setpgid(pid_, group) < 0) setpgid(pid_, 0);
    if (std::exchange(group_, group) == getpgrp()) fresh.clear();
  }
  const std::string seen = std::exchange(early_, fresh) + fresh;
  for (const siginfo_t& info : signals) std::erase(early_, static_cast<char>(info.si_signo));
  std::erase_if(signals, [&](const siginfo_t& info) {
    return seen.find(static_cast<char>(info.si_signo)) != std::string::npos;
  });
  return signals;
}

}  // namespace ridgeline
