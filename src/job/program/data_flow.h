#pragma once

#include <span>
#include <vector>

#include "job/program/program.h"

namespace ridgeline {

/// Which op reads what another wrote. A read sees the latest write to the tensor of its id, so a
/// rewrite that repeats or removes ops need not renumber anything.
///
///     0: b = mm(a, w)    1: b = relu_(b)    2: c = mm(b, v)
///
/// Here `b` has two values in one storage: that of op 0, which op 1 reads, and that of op 1.
class DataFlow {
 public:
  /// What a tensor holds from one write to the next. Ops are given by their place in the list.
  struct Value {
    Operand operand;
    size_t writer = kNone;  // kNone if it was there before the step
    std::vector<size_t> readers;
    size_t storage = 0;  // the first value in its memory; itself unless it was written in place
  };

  /// Ops whose work is unknown, or that a rewrite has dropped, touch nothing.
  explicit DataFlow(std::span<const Op* const> ops);
  explicit DataFlow(const Program& program);

  std::span<const Value> values() const { return values_; }
  const Value& operator[](size_t value) const { return values_[value]; }
  /// The values of an op's operands, in the order of its work's.
  std::span<const size_t> reads(size_t op) const { return operands(2 * op); }
  std::span<const size_t> writes(size_t op) const { return operands(2 * op + 1); }
  /// By each storage, the last op to touch it.
  std::vector<size_t> last_uses() const;

 private:
  std::span<const size_t> operands(size_t list) const {
    return std::span(operands_).subspan(starts_[list], starts_[list + 1] - starts_[list]);
  }

  std::vector<Value> values_;
  std::vector<size_t> operands_;
  std::vector<size_t> starts_{0};  // of each op's reads, and then of its writes
};

}  // namespace ridgeline
