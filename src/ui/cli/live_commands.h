#pragma once

// What is said of a job while it runs.

#include <string>

#include "capture/record/watcher.h"

namespace ridgeline::cli {

struct AttachFlags {
  int pid = 0;
  double seconds = 10;
  std::string folder;
  bool json = false;
};

void run_attach(const AttachFlags& flags);

/// Says on stderr when a hang begins, that it lasts, and if it turns out to have been a pause.
decltype(WatchSettings::judge) hang_alarm(double patience_s);

}  // namespace ridgeline::cli
