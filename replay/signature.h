// What an eager run has shown of a call: enough to answer the next such call without running it,
// and to run that later.
#pragma once

#include <bit>
#include <memory>
#include <unordered_map>

#include "allocations.h"
#include "call.h"
#include "device.h"
#include "layout.h"
#include "modes.h"

namespace ridgeline::replay {

struct Signature {
  struct Operand {
    Position position;
    Layout layout;
    bool is_written;
  };

  /// A new tensor, in one of the buffers.
  struct Result {
    Position position;
    Layout layout;
    size_t buffer;
    int64_t offset_bytes;
  };

  /// An operand that the op returns.
  struct Echo {
    Position position;
    size_t operand;
  };

  c10::OperatorHandle op;
  ThreadMode mode;
  /// With a blank for each operand, result and echo.
  torch::jit::Stack arguments;
  torch::jit::Stack returns;
  std::vector<Operand> operands;
  std::vector<Result> results;
  std::vector<Echo> echoes;
  /// The storages that the op makes.
  std::vector<Allocation> buffers;
  /// By how much it advances the generator's offset.
  uint64_t draws = 0;
  size_t launches = 1;

  /// Runs the call by `run`, which leaves its results on the stack. Null if it cannot be owed.
  static std::unique_ptr<Signature> observe(const c10::OperatorHandle& op, const Traits& traits,
                                            const Call& call, const Device& device,
                                            const torch::jit::Stack& stack,
                                            c10::function_ref<void()> run);

  /// Replaces the call's arguments on the stack with its results, which lie in `storages`.
  void answer(const Call& call, std::span<const c10::Storage> storages,
              torch::jit::Stack& stack) const;

  /// Runs the op on these operands, in its own mode, which it leaves in force.
  torch::jit::Stack run(std::vector<at::Tensor> tensors) const;
};

/// The calls that the job has made.
class Signatures {
 public:
  struct Entry {
    uint64_t calls = 0;
    std::unique_ptr<Signature> signature;

    /// A first run may set things up, as cuDNN's search does, so the second is observed. If that
    /// speaks against the call, later ones are, ever more seldom.
    bool is_due() const { return !signature && calls > 1 && std::has_single_bit(calls); }
  };

  /// The reference lasts until the next call.
  Entry& count(const Words& words);
  bool is_full() const;

 private:
  void drop_unlearnt();

  std::unordered_map<Words, Entry, WordsHash> entries_;
  size_t words_ = 0;
  size_t words_kept_ = 0;  // when the unlearnt were last dropped
};

}  // namespace ridgeline::replay
