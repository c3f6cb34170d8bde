// The right to touch the engine's state, which one thread has at a time.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>

#include "interpreter.h"
#include "tripwires.h"

namespace ridgeline::replay {

/// A tripwire may fire while its thread holds the GIL or the generator's lock. Settling can need
/// both, so the thread lets go of the first while it waits, and of the second throughout.
class Turn {
 public:
  Turn(std::mutex& engine, std::mutex* generator)
      : engine_(engine), generator_(is_held_by_this_thread(generator) ? generator : nullptr) {
    if (generator_ != nullptr) generator_->unlock();
    if (!engine_.try_lock()) {
      const GilRelease released;
      engine_.lock();
    }
    is_taken_ = true;
  }

  Turn(const Turn&) = delete;

  ~Turn() {
    is_taken_ = false;
    engine_.unlock();
    if (generator_ != nullptr) generator_->lock();
  }

  /// By this thread.
  static bool is_taken() { return is_taken_; }

 private:
  /// glibc notes the owner of every mutex.
  static bool is_held_by_this_thread(std::mutex* mutex) {
    if (mutex == nullptr) return false;
    const int owner = __atomic_load_n(&mutex->native_handle()->__data.__owner, __ATOMIC_RELAXED);
    return owner != 0 && owner == syscall(SYS_gettid);
  }

  static inline thread_local bool is_taken_ = false;
  OwnWork own_;
  std::mutex& engine_;
  std::mutex* generator_;
};

}  // namespace ridgeline::replay
