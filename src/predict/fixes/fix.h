#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"
#include "job/rewrite_result.h"

namespace ridgeline {

/// What a fix must know before it can predict anything.
enum class Needs : uint8_t { kLaunches, kShapesAndGpu, kCollectives };

/// What a fix may change. Each level allows those before it.
enum class PrecisionLevel : uint8_t { kExact, kMixed, kLossy };

enum class Trait : uint8_t {
  kPlain,
  kChangesBatches,
  kSlowToStart,
  kSparesStalls,  // which no step's time shows, so `tune` takes it wherever it applies
  kTradesTime,    // for memory, so it is never advised for speed
};

/// A fix's row of fixes.def.
struct FixRules {
  PrecisionLevel precision = PrecisionLevel::kExact;
  int risk = 0;
  Trait trait = Trait::kPlain;
  std::string_view crash_clues;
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
  /// Why its applier would leave this recorded job alone, though an edit would not; or "".
  std::string_view (*applier_declines)(const Job& job) = nullptr;
  Needs needs = Needs::kLaunches;
  bool is_well_known = false;  // so a report says when it would not help
  std::string_view amount;     // what N stands for; empty if it takes none
  std::string_view recipe;     // in gpu/recipes, that shows it in plain CUDA
  double (*amount_for_this_host)() = nullptr;

  // For the manual.
  std::string_view predicts;
  std::string_view charges;

  /// Its place in `all_fixes`.
  size_t order() const;
  const FixRules& rules() const;
  /// Whether the hooks can apply it from outside, with the file of its name in hooks/appliers.
  bool has_applier() const { return rules().risk > 0; }
  bool changes_numerics() const { return rules().precision != PrecisionLevel::kExact; }
  bool trades_time() const { return rules().trait == Trait::kTradesTime; }
};

#define FIX(name, ...)    \
  namespace fixes::name { \
  extern const Fix kFix;  \
  }
#define LIMIT(name, value) inline constexpr double name = value;
#include "predict/fixes/fixes.def"
#undef LIMIT
#undef FIX

/// In the order in which they are applied, however they are named.
std::span<const Fix* const> all_fixes();

struct FixChoice {
  const Fix* fix = nullptr;
  double amount = 0;
};
/// Reads ids such as "amp" or "workers=4" into the order of `all_fixes`. Throws `Error`.
std::vector<FixChoice> choose_fixes(std::span<const std::string> ids);
/// The words that `choose_fixes` reads back.
std::vector<std::string> words_for(std::span<const FixChoice> choices);

/// The outcome's basis is the weaker of the job's and the rewrite's.
RewriteResult apply_fix(const FixChoice& choice, Job& job);

}  // namespace ridgeline
