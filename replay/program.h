// A stretch's ops, and how they share memory, apart from where that memory is.
//
// Each storage that a stretch touches is a slot, numbered in the order of first use. So
// `y = relu(x); y += x[1:2]` is relu(0) -> 1, and then add_(1, 0 + one row).
#pragma once

#include <limits>

#include "signature.h"

namespace ridgeline::replay {

/// Where an operand lies, from its slot's base.
struct Link {
  static constexpr uint32_t kEmpty = std::numeric_limits<uint32_t>::max();  // it has no elements

  uint32_t slot = kEmpty;
  int64_t offset_bytes = 0;

  bool operator==(const Link&) const = default;
};

struct Step {
  const Signature* signature = nullptr;
  std::vector<Link> links;       // by operand
  uint32_t first_made_slot = 0;  // its buffers take the slots from here on

  bool operator==(const Step&) const = default;
};

/// In bytes from a slot's base.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t bytes() const { return end - begin; }
  bool touches(const Range& other) const { return begin <= other.end && other.begin <= end; }
  void cover(const Range& other);
};

/// What a program does with a slot.
struct Use {
  Range touched;
  Range written;
  /// By one of its ops. Otherwise the storage was there before.
  bool is_made = false;
  /// Whether `written` may span bytes that no op writes.
  bool has_gaps = false;
  size_t last_step = 0;

  /// The aligned offset at or before the first byte touched.
  int64_t origin() const { return touched.begin & -kAlignmentBytes; }
};

class Program {
 public:
  enum class Results { kCopied, kWrittenInPlace };

  Program(std::vector<Step> steps, c10::Device device);

  size_t launches() const { return launches_; }
  bool has_draws() const;
  /// By slot.
  const std::vector<Use>& uses() const { return uses_; }

  /// Runs the ops one by one, with each slot at its base. A made slot with none is a temporary.
  /// Results are written in place by lending ops the memory, which throws if an op takes it for
  /// something else. So that is only for a capture, which can be thrown away.
  void run(std::span<char* const> bases, Results results) const;

 private:
  using Memory = std::vector<c10::Storage>;  // by slot

  void run_step(const Step& step, Results results, Memory& memory) const;
  void deliver(const Step& step, const torch::jit::Stack& returns, Memory& memory) const;

  std::vector<Step> steps_;
  std::vector<Use> uses_;
  size_t launches_ = 0;
  c10::Device device_;
};

}  // namespace ridgeline::replay
