#include "capture/record/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "base/environment.h"
#include "base/lists.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const Variables& variables) {
  std::vector<std::string> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    if (!variables.contains(std::string(setting.substr(0, setting.find('=')))))
      settings.emplace_back(setting);
  }
  for (const auto& [name, value] : variables) settings.push_back(name + "=" + value);
  return settings;
}

void open_as(int stream, const std::string& path, int flags) {
  const int file = open(path.c_str(), flags, 0666);
  check_call(file, "open " + path);
  if (file == stream) return;
  dup2(file, stream);
  close(file);
}

void go_apart(const std::string& log) {
  setsid();
  open_as(STDIN_FILENO, "/dev/null", O_RDONLY);
  open_as(STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_APPEND);
  dup2(STDOUT_FILENO, STDERR_FILENO);
}

/// Last, so that the user's own libraries get each call first. AddressSanitizer would object to it.
void add_preload(Variables& variables, const std::string& library) {
  variables["ASAN_OPTIONS"] = "verify_asan_link_order=0:" + environment("ASAN_OPTIONS");
  std::string& list = variables.try_emplace("LD_PRELOAD", environment("LD_PRELOAD")).first->second;
  list += (list.empty() ? "" : ":") + library;
}

/// As a shell does, it gives a script with no #! line to `sh`.
[[noreturn]] void become(std::vector<std::string> command, const Variables& variables) {
  std::vector<std::string> settings = environment_with(variables);
  execvpe(command[0].c_str(), pointers_to(command).data(), pointers_to(settings).data());
  throw Error(fmt::format(
      "cannot run '{}': {}. Give the command after --, as in: ridgeline run -- python train.py",
      command[0], std::generic_category().message(errno)));
}

}  // namespace

Child::Child(const std::vector<std::string>& command, const Variables& variables,
             const HeldSignals& signals, const ChildOptions& options)
    : signals_(signals) {
  if (options.isolation != nullptr && options.isolation->is_in_force())
    layer_.emplace(*options.isolation, options.kept);
  const bool is_apart = !options.log.empty();
  const bool is_ours = is_apart || layer_;

  auto ends = Channel::pair();
  Channel& to_job = ends.first;
  Channel& to_us = ends.second;
  const auto start = [&] {
    const pid_t job = fork_to("job", [&] {
      to_job = Channel();
      if (is_ours) prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (to_us.receive() != "go") return;
      try {
        if (is_apart) go_apart(options.log);
        Variables all = variables;
        if (layer_) add_preload(all, layer_->enter());
        signals.release();
        become(command, all);
      } catch (const std::exception& error) {
        to_us.send(error.what());
      }
    });
    to_us = Channel();
    return job;
  };
  pid_ = is_ours ? subreaper_.emplace(start).job() : start();
  to_us = Channel();
  // The witness must not be older than the job's process, nor younger than its program.
  if (!is_apart) witness_.emplace(command);
  to_job.send("go");
  const std::string fault = to_job.receive().value_or("");
  if (fault.empty()) return;
  if (!subreaper_) waitpid(pid_, nullptr, 0);
  throw Error(fault);
}

Child::~Child() {
  subreaper_.reset();
  if (!layer_ || was_interrupted_) return;
  try {
    layer_->add_to_caches(!has_ended_well_);
  } catch (
      const std::exception&) {  // NOLINT(bugprone-empty-catch): the next start makes them again
  }
}

std::optional<Exit> Child::wait_briefly() {
  const std::vector<siginfo_t> signals = signals_.wait_briefly();
  for (const siginfo_t& info : signals) was_interrupted_ |= asks_to_end(info.si_signo);
  const std::optional<Exit> exit = exit_so_far();
  if (layer_) layer_->check_launchers();
  has_ended_well_ = exit && exit->code == 0;
  if (exit) return exit;

  for (const siginfo_t& info : witness_ ? witness_->missed_by(pid_, signals) : signals) {
    if (info.si_code == SI_QUEUE) {
      sigqueue(pid_, info.si_signo, info.si_value);
    } else {
      kill(pid_, info.si_signo);
    }
  }
  if (any_in(signals, [](const siginfo_t& info) { return info.si_signo == SIGTSTP; })) suspend();
  return std::nullopt;
}

std::optional<Exit> Child::exit_so_far() const {
  if (subreaper_) return subreaper_->exit_so_far();
  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  return Exit::of(status);
}

std::string Child::keep_files(const std::string& folder) {
  if (!layer_) return "";
  subreaper_.reset();
  const std::string place = folder + "/written";
  try {
    if (layer_->copy_to(place) == 0) return "";
    return fmt::format(" What the job wrote is kept under {}, by its whole path.", place);
  } catch (const std::exception& error) {
    return fmt::format(" Not all that the job wrote could be kept under {}: {}.", place,
                       error.what());
  }
}

void Child::terminate() const { kill(pid_, SIGTERM); }

}  // namespace ridgeline
