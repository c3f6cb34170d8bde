#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ridgeline {

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int operator*() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// One end of a line between two processes, which carries whole messages. `exec` closes it.
class Channel {
 public:
  static std::pair<Channel, Channel> pair();
  Channel() = default;

  void send(std::string_view message) const;
  /// Nothing if the time runs out, and "" once the other end is closed. -1 waits for ever.
  std::optional<std::string> receive(int timeout_ms = -1) const;
  int descriptor() const { return *socket_; }

 private:
  explicit Channel(int socket);
  Descriptor socket_;
};

/// Runs `work` in a copy of this process, with every signal blocked. The copy then ends, and runs
/// no destructor of ours. It shows as `title`, so that `pkill ridgeline` does not take it for us.
pid_t fork_to(const std::string& title, const std::function<void()>& work);

/// Runs a program from PATH to its end, with its output in a file, and its errors too if one is
/// given. Nothing if there is no such program, and otherwise whether it succeeded.
std::optional<bool> run_program(std::vector<std::string> words, const std::string& output,
                                const std::string& errors = "");

/// So that a process which only waits holds no pipe open that someone else waits on.
void close_all_but(int descriptor);

/// Throws `Error`, with the doing and what `errno` says, if the result is negative.
void check_call(long result, std::string_view doing);

}  // namespace ridgeline
