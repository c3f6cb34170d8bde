#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "capture/record/metrics_server.h"

namespace ridgeline {

struct RankState;

struct WatchSettings {
  double hang_after_s = 20;
  std::string prometheus;  // where to serve
  /// Is given each look at the ranks, whether it is the last, and whether the job has been told to
  /// end. Returns the ranks as they were in the hang that stands, or null. With none, nothing is
  /// watched.
  std::function<const std::vector<RankState>*(std::vector<RankState>, bool, bool)> judge;
};

/// Watches a job's processes from a thread of its own. It only ever reads them, and a failure of
/// its own is said once.
class Watcher {
 public:
  struct Folders {
    std::string spool;
    std::string output;
  };
  /// `metrics` may be null.
  Watcher(const WatchSettings& settings, const Folders& folders, const MetricsServer* metrics,
          const std::function<void(const std::string&)>& say);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  void note_interruption();
  /// Once the job has ended. Returns the file of the hang that it ended in, or "".
  std::string finish();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

/// In the spool, a file that holds the absolute path of the output folder.
inline constexpr const char* kOutputPointer = "output";

}  // namespace ridgeline
