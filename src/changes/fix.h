#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "replay/lower.h"
#include "replay/program.h"

namespace ridgeline {

/// What a rewrite found, and did.
struct Outcome {
  enum class Status : uint8_t {
    kApplied,
    kBlocked,      // applied as far as it can be, but `text` says what stands in its way
    kCannotTell,   // the trace lacks what the prediction needs; `text` says what to record
    kNothingToDo,  // `text` says why
  };

  Status status = Status::kNothingToDo;
  std::string text;  // if applied, the evidence
  std::string how;   // the lines that a user changes
  std::string assumption;
  /// Whether results may get worse, not just differ in rounding.
  bool is_lossy = false;

  bool changed_program() const { return status == Status::kApplied || status == Status::kBlocked; }
};

inline Outcome nothing_to_do(std::string why) {
  return {Outcome::Status::kNothingToDo, std::move(why)};
}
inline Outcome applied(std::string evidence, std::string how, std::string assumption = "") {
  return {Outcome::Status::kApplied, std::move(evidence), std::move(how), std::move(assumption)};
}

struct FixContext {
  const Machine& machine;
  const Timeline& timeline;
  double amount = 0;  // the N of `workers=N`; 0 if none was given
};

/// What a fix must know before it can predict anything.
enum class Needs : uint8_t { kLaunches, kShapesAndGpu, kCollectives };

struct Fix {
  std::string_view id;
  Outcome (*rewrite)(Program&, const FixContext&);
  Needs needs;
  bool changes_numerics;
  std::string_view recipe;  // in gpu/recipes, that shows it in plain CUDA
  bool takes_amount = false;
  bool trades_time = false;  // for memory, so it is never advised for speed

  /// Whether its predictions have been held against measurements.
  bool is_validated() const {
    return !trades_time && needs != Needs::kCollectives && id != "fp8-kv-cache";
  }
};

/// In the order in which they are applied, however they are named: precision, fusion,
/// communication, input, launch.
std::span<const Fix> all_fixes();

struct FixChoice {
  const Fix* fix = nullptr;
  double amount = 0;
};
/// Reads ids such as "amp" or "workers=4" into the order of `all_fixes`. Throws `Error`.
std::vector<FixChoice> choose_fixes(std::span<const std::string> ids);

Outcome apply_fix(const FixChoice& choice, Program& program, const Machine& machine,
                  const Timeline& timeline);

/// Comes before every fix. Not one itself, since it changes what a step does.
Outcome scale_batch(Program& program, double scale, const Machine& machine);

// Each is in the file of its name.
Outcome bf16(Program& program, const FixContext& context);
Outcome amp(Program& program, const FixContext& context);
Outcome tf32(Program& program, const FixContext& context);
Outcome int4_weights(Program& program, const FixContext& context);
Outcome fp8(Program& program, const FixContext& context);
Outcome sparse_2_4(Program& program, const FixContext& context);
Outcome fused_attention(Program& program, const FixContext& context);
/// In 16 bits, `scaled_dot_product_attention` has a fused kernel for what it ran unfused in fp32.
void fuse_fallen_back_attention(Program& program, const FixContext& context);
Outcome fused_optimizer(Program& program, const FixContext& context);
Outcome checkpointing(Program& program, const FixContext& context);
Outcome grad_accumulation(Program& program, const FixContext& context);
Outcome channels_last(Program& program, const FixContext& context);
Outcome compile(Program& program, const FixContext& context);
Outcome workers(Program& program, const FixContext& context);
Outcome pinned(Program& program, const FixContext& context);
Outcome prefetch(Program& program, const FixContext& context);
Outcome memory_pool(Program& program, const FixContext& context);
Outcome no_sync(Program& program, const FixContext& context);
Outcome cuda_graphs(Program& program, const FixContext& context);
// In serving.cpp.
Outcome fp8_kv_cache(Program& program, const FixContext& context);
// In communication.cpp.
Outcome overlap_communication(Program& program, const FixContext& context);
Outcome bucket_size(Program& program, const FixContext& context);
Outcome gradient_compression(Program& program, const FixContext& context);

}  // namespace ridgeline
