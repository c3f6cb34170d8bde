// The little that the engine needs from Python. It never runs Python code.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace ridgeline::replay {

/// Lets go of the GIL while it lives, if this thread has it.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  ~GilRelease();

 private:
  void* thread_state_;
};

/// Has the GIL while it lives.
class GilHold {
 public:
  GilHold();
  GilHold(const GilHold&) = delete;
  ~GilHold();

 private:
  int state_;
};

/// Such as "train.py:31", for the innermost frame whose file is wanted. Empty if there is none.
std::string current_line(const std::function<bool(std::string_view)>& is_wanted);

/// Sets a RuntimeError. The caller has the GIL.
void raise_in_python(const char* message);

}  // namespace ridgeline::replay
