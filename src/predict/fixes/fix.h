#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"
#include "job/rewrite_result.h"

namespace ridgeline {

/// What a fix must know before it can predict anything.
enum class Needs : uint8_t { kLaunches, kShapesAndGpu, kCollectives };

struct Fix;

/// What `tune` must know of a fix that the hooks can apply to a job from outside. Its code is the
/// file of the same name in python/ridgeline/hooks/appliers.
struct Applier {
  int risk = 0;                  // the higher, the likelier to crash a job or to slow it
  std::string_view crash_clues;  // words, between bars, of the errors that it is known to cause
  bool changes_batches = false;
  bool is_lossy = false;  // so `tune` tries it only when asked to
  bool is_slow_to_start = false;
  bool spares_stalls = false;  // which no step's time shows, so it is taken wherever it applies
  const Fix* makes_needless = nullptr;  // which the job declines only while this one is applied
  int (*amount_for_this_host)() = nullptr;
};

/// One change to a job. Each is defined in the file of its name, and listed in fixes.def.
struct Fix {
  /// `amount` is the N of `workers=N`, or 0 if none was given.
  using Rewrite = RewriteResult (*)(Job& job, double amount);

  std::string_view id;
  Rewrite rewrite = nullptr;
  /// A server's kernels are fused and its loop is not the user's, so only its settings can change.
  Rewrite rewrite_server = nullptr;
  /// The ops that it is about, whose line is its place. If null, that is the model's call.
  bool (*concerns)(const Op& op) = nullptr;
  Needs needs = Needs::kLaunches;
  bool changes_numerics = false;
  bool trades_time = false;    // for memory, so it is never advised for speed
  bool is_well_known = false;  // so a report says when it would not help
  std::string_view amount;     // what N stands for; empty if it takes none
  std::string_view recipe;     // in gpu/recipes, that shows it in plain CUDA
  std::optional<Applier> applier;

  // For the manual.
  std::string_view predicts;
  std::string_view charges;
};

#define FIX(name)         \
  namespace fixes::name { \
  extern const Fix kFix;  \
  }
#include "predict/fixes/fixes.def"
#undef FIX

/// In the order in which they are applied, however they are named.
std::span<const Fix* const> all_fixes();

struct FixChoice {
  const Fix* fix = nullptr;
  double amount = 0;
};
/// Reads ids such as "amp" or "workers=4" into the order of `all_fixes`. Throws `Error`.
std::vector<FixChoice> choose_fixes(std::span<const std::string> ids);

/// The outcome's basis is the weaker of the job's and the rewrite's.
RewriteResult apply_fix(const FixChoice& choice, Job& job);

}  // namespace ridgeline
