#pragma once

// Runs a job so that it sees what it writes, and nobody else does. docs/isolation.md has the
// limits.
//
//   const Isolation isolation({.command = command, .output = folder});
//   say(isolation.description());
//   Child job(command, variables, signals, {.isolation = &isolation, .kept = {scratch.path()}});

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/io/scratch.h"
#include "capture/isolation/caches.h"
#include "capture/isolation/kept.h"

namespace ridgeline {

struct IsolationSettings {
  enum class Purpose : uint8_t {
    kRealRun,
    kSimulation,  // the job has no peers, and its GPU's code is not real
  };

  std::string way = "auto";          // or "overlay", "preload" or "none"
  std::vector<std::string> command;  // for the paths that it names
  std::string output;                // a folder that exists, which can hold layers
  Purpose purpose = Purpose::kRealRun;
  /// Is asked whether to go on when no way works. Without it the answer is no.
  std::function<bool(const std::string& question)> consents;
};

/// A way of isolating that has been tried, and works here.
class Isolation {
 public:
  enum class Way : uint8_t { kOverlay, kPreload, kNotAtAll };

  /// Throws `Error`, naming the flag that consents, if there is none, or if the command is a
  /// launcher that would escape it.
  explicit Isolation(const IsolationSettings& settings);

  bool is_in_force() const { return way_ != Way::kNotAtAll; }
  /// Sentences for the user, on what becomes of the job's writes.
  std::string description() const;
  /// Whether a job's error is one that the limits of isolating can cause.
  bool may_explain(std::string_view error) const;

 private:
  friend class Layer;
  /// Returns why that way does not work, or "".
  std::string settle_on(Way way, const isolation::Paths& places);
  void try_out() const;

  Way way_ = Way::kNotAtAll;
  std::string place_;       // in which layers are made
  bool has_peers_ = false;  // which must see the job's new files in shared memory
  isolation::RealPaths real_;
  isolation::Paths used_;
  std::vector<isolation::Cache> caches_;
};

/// All that one start of a job writes. It must outlive every process of that job.
class Layer {
 public:
  /// The job may really write in the `kept` folders too.
  Layer(const Isolation& isolation, const std::vector<std::string>& kept);

  /// Puts a freshly forked process under the layer, for good. Returns what the programs that it
  /// runs must have in LD_PRELOAD. Throws `Error`.
  std::string enter() const;

  /// Throws `Error` if the job has tried to run a launcher that would escape.
  void check_launchers() const;
  /// Call once every process of the job has ended.
  void add_to_caches(bool was_cut_short) const;
  /// Likewise. Copies what the job wrote outside caches, and returns how many files that is.
  size_t copy_to(const std::string& folder) const;

 private:
  std::vector<isolation::Written> written() const;
  bool is_preloaded() const { return isolation_.way_ == Isolation::Way::kPreload; }
  const Scratch* memory() const { return memory_ ? &*memory_ : nullptr; }

  const Isolation& isolation_;
  isolation::RealPaths real_;
  Scratch scratch_;
  std::optional<Scratch> memory_;
};

}  // namespace ridgeline
