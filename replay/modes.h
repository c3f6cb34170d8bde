// The state outside an op's arguments that decides which kernels it launches.
#pragma once

#include <c10/core/GradMode.h>
#include <c10/core/ScalarType.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>
#include <map>
#include <optional>
#include <string>

#include "words.h"

namespace ridgeline::replay {

/// The thread's part, which is put back when an owed op is run.
struct ThreadMode {
  c10::DispatchKeySet included;
  c10::DispatchKeySet excluded;
  c10::ScalarType autocast_dtype;
  bool has_grad;

  static ThreadMode now();
  void enter() const;
  void describe(Words& words) const;
  /// False under a transform, a tracer, a dispatch mode or a ban on TF32.
  static bool is_ordinary();
};

class ThreadModeGuard {
 public:
  ThreadModeGuard() = default;
  ThreadModeGuard(const ThreadModeGuard&) = delete;
  ~ThreadModeGuard() { outer_.enter(); }

 private:
  ThreadMode outer_ = ThreadMode::now();
};

/// The process's part, such as TF32 and the default dtype. Owed work is settled before it changes.
class Settings {
 public:
  /// Equal only while the settings are.
  uint64_t number();
  void note_change() { has_changed_ = true; }

 private:
  std::map<std::string, uint64_t> numbers_;
  uint64_t number_ = 0;
  uint64_t changes_ = 0;
  std::atomic<bool> has_changed_ = true;
};

}  // namespace ridgeline::replay
