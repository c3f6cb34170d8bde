#include "job/program/fusion.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/lists.h"
#include "base/text.h"
#include "job/program/data_flow.h"

namespace ridgeline {
namespace {

/// A tensor's fp8 scale must be known before any of it is cast, so no loop can hold both.
bool is_fusable(const Op& op) {
  return op.is_modelled() && !is_matrix_class(op.work->op_class) && op.name != "amax" &&
         !contains(op.name, "embedding_bag");
}

/// Halves count as the same loop, as in a rotary embedding. So does a much smaller op, such as one
/// on a norm's statistics.
bool share_a_loop(double elements, double other_elements) {
  constexpr double kMuchLarger = 16;
  const auto [small, large] = std::minmax(elements, other_elements);
  return large == small || large == 2 * small || large >= kMuchLarger * small;
}

/// A reduction over the batch takes a pass for its sums, in two stages, before the one that uses
/// them. A norm's backward pass has such a reduction for the gradients of its weights.
int extra_kernels(const Work& work, bool is_alone) {
  if (work.form == Form::kBatchStatistics || (work.is_backward && work.op_class == OpClass::kNorm))
    return 3;
  return work.op_class == OpClass::kReduction && is_alone ? 1 : 0;
}

class Fuser {
 public:
  Fuser(const Program& program, const std::vector<bool>& may_fuse)
      : ops_(program.ops), flow_(program), group_of_(ops_.size(), kNone) {
    for (size_t op = 0; op < ops_.size(); ++op) {
      if (may_fuse[op] && is_fusable(ops_[op])) open_group(op);
      for (const size_t value : flow_.reads(op)) join_or_close(group_writing(value), op);
    }
  }

  std::vector<FusionGroup> fuse() {
    std::vector<FusionGroup> fused;
    for (Group& group : groups_) {
      if (group.ops.empty()) continue;
      std::ranges::sort(group.ops);
      fused.push_back(as_one_loop(group.ops));
    }
    return fused;
  }

 private:
  struct Group {
    std::vector<size_t> ops;  // empty once it has joined another
    double elements = 0;      // of its loop
    bool is_open = true;
  };

  size_t group_writing(size_t value) const {
    return flow_[value].writer == kNone ? kNone : group_of_[flow_[value].writer];
  }

  void open_group(size_t op) {
    group_of_[op] = groups_.size();
    groups_.push_back({{op}, ops_[op].work->elements()});
  }

  void join_or_close(size_t producer, size_t reader) {
    const size_t consumer = group_of_[reader];
    if (producer == kNone || producer == consumer) return;
    Group& from = groups_[producer];
    from.is_open &= consumer != kNone && ops_[from.ops[0]].pass == ops_[reader].pass &&
                    share_a_loop(from.elements, groups_[consumer].elements);
    if (!from.is_open) return;
    // The smaller moves, so that a long chain is not quadratic.
    const auto [moved, kept] = from.ops.size() < groups_[consumer].ops.size()
                                   ? std::pair(producer, consumer)
                                   : std::pair(consumer, producer);
    for (const size_t op : groups_[moved].ops) group_of_[op] = kept;
    groups_[kept].elements = std::max(groups_[kept].elements, groups_[moved].elements);
    append(groups_[kept].ops, std::exchange(groups_[moved].ops, {}));
  }

  FusionGroup as_one_loop(const std::vector<size_t>& ops) {
    FusionGroup loop{ops, {OpClass::kCompiled}};
    std::vector<size_t> inputs;
    for (const size_t op : ops) {
      const Work& work = *ops_[op].work;
      for (size_t i = 0; i < work.reads.size(); ++i) {
        const size_t value = flow_.reads(op)[i];
        if (group_writing(value) == group_of_[op]) continue;
        const auto source = recomputed_from_.find(value);
        const Input input =
            source != recomputed_from_.end() ? source->second : Input{value, work.reads[i]};
        if (std::ranges::count(inputs, input.value) > 0) continue;
        inputs.push_back(input.value);
        loop.work.reads.push_back(input.operand);
      }
      if (work.elements() == groups_[group_of_[op]].elements) loop.work.dtype = work.dtype;
      loop.kernels += extra_kernels(work, ops.size() == 1);
      if (work.form == Form::kBatchStatistics) {  // its second pass reads all again
        append(inputs, inputs);
        append(loop.work.reads, loop.work.reads);
      }
    }
    add_results(loop, inputs);
    return loop;
  }

  void add_results(FusionGroup& loop, const std::vector<size_t>& inputs) {
    const std::vector<Operand>& reads = loop.work.reads;
    const auto largest = std::ranges::max_element(reads, {}, &Operand::bytes);
    for (const size_t op : loop.ops) {
      for (const size_t value : flow_.writes(op)) {
        const auto& [operand, writer, readers, storage] = flow_[value];
        const auto is_outside = [&](size_t reader) { return group_of_[reader] != group_of_[op]; };
        const auto needs_it_stored = [&](size_t reader) {
          return is_outside(reader) &&
                 (group_of_[reader] == kNone || ops_[reader].pass == ops_[op].pass);
        };
        if (!readers.empty() && !any_in(readers, is_outside)) continue;
        const bool is_recomputed = !readers.empty() && !any_in(readers, needs_it_stored) &&
                                   largest != reads.end() && is_float(operand.dtype) &&
                                   operand.bytes() >= largest->bytes();
        if (is_recomputed)
          recomputed_from_[value] = {inputs[size_t(largest - reads.begin())], *largest};
        else
          loop.work.writes.push_back(operand);
      }
    }
    if (loop.work.writes.empty()) loop.work.writes = {{1, Dtype::kFp32}};
  }

  struct Input {
    size_t value = 0;
    Operand operand;
  };

  const std::vector<Op>& ops_;
  DataFlow flow_;
  std::vector<size_t> group_of_;  // by op
  std::vector<Group> groups_;
  std::unordered_map<size_t, Input> recomputed_from_;  // by value
};

}  // namespace

std::vector<FusionGroup> find_fusion_groups(const Program& program,
                                            const std::vector<bool>& may_fuse) {
  return Fuser(program, may_fuse).fuse();
}

}  // namespace ridgeline
