#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "capture/isolation/isolation.h"
#include "capture/record/signals.h"
#include "capture/record/subreaper.h"

namespace ridgeline {

using Variables = std::map<std::string, std::string>;

struct ChildOptions {
  /// With none the job shares our terminal, streams and process group, as if it had been run
  /// directly. With one it is kept apart, and writes there.
  std::string log;
  /// With one the job starts from the real files, and what it writes goes with the `Child`.
  const Isolation* isolation = nullptr;
  std::vector<std::string> kept;  // folders of ours that an isolated job must really write in
};

/// A job that is kept apart or isolated is ours: every process of it ends with the `Child`, even if
/// we are killed. Any other job is left to live as it would without us.
class Child {
 public:
  /// Throws `Error` if it cannot be started.
  Child(const std::vector<std::string>& command, const Variables& variables,
        const HeldSignals& signals, const ChildOptions& options = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits a moment, passing on any signal that came to us and not to the job. Throws `Error` if an
  /// isolated job has tried to run a launcher that would escape.
  std::optional<Exit> wait_briefly();
  void terminate() const;
  /// Ends an isolated job, and keeps what it wrote in FOLDER/written. Returns a sentence that says
  /// so, with a space before it, or "" if it wrote nothing.
  std::string keep_files(const std::string& folder);
  /// Whether we have been asked to end, as by Ctrl-C.
  bool was_interrupted() const { return was_interrupted_; }

 private:
  std::optional<Exit> exit_so_far() const;

  const HeldSignals& signals_;
  std::optional<Layer> layer_;
  std::optional<SignalSentinel> witness_;
  std::optional<Subreaper> subreaper_;  // after the layer, so that the job ends before that goes
  pid_t pid_ = 0;
  bool was_interrupted_ = false;
  bool has_ended_well_ = false;
};

}  // namespace ridgeline
