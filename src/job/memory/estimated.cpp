#include <map>
#include <set>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "job/memory/footprint.h"
#include "job/memory/kv_cache.h"
#include "job/program/autograd.h"
#include "job/program/data_flow.h"

namespace ridgeline {
namespace {

using Use = double MemoryUse::*;

struct LiveRange {
  double bytes = 0;
  size_t first_write = 0;  // places among the ops
  size_t last_use = 0;
  Use use = &MemoryUse::activations_mib;
};

/// Where the last forward pass begins, in a step that accumulates the gradients of several.
size_t last_microbatch(const Program& program) {
  size_t begin = 0;
  size_t candidate = 0;
  bool follows_backward = false;
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const Op& op = program.ops[i];
    if (op.is_repeat) continue;
    if (op.pass == Pass::kBackward && candidate > 0) begin = std::exchange(candidate, 0);
    if (op.pass == Pass::kOptimizer) break;
    if (op.pass == Pass::kForward && follows_backward &&
        (is_matrix_class(op.work->op_class) || op.is(OpClass::kEmbedding)))
      candidate = i;
    follows_backward = op.pass == Pass::kBackward || (follows_backward && candidate == 0);
  }
  return begin;
}

class Liveness {
 public:
  explicit Liveness(const Program& program) : program_(program) {
    const size_t first = last_microbatch(program);
    accumulates_ = program.accumulates || first > 0;
    for (const Op& op : std::span(program.ops).subspan(first)) {
      if (op.is_repeat) continue;
      if (op.pass == Pass::kBackward && !op.is_recomputed) backward_of_[op.sequence] = ops_.size();
      if (op.pass == Pass::kBackward && first_backward_ == 0) first_backward_ = ops_.size();
      if (op.pass == Pass::kBackward) last_backward_ = ops_.size();
      if (op.stores_gradient && !op.work->writes.empty()) trained_.insert(op.work->writes[0].shape);
      for (const Operand& read : op.work->reads) {
        if (read.is_weight && read.shape != 0) weight_shapes_.insert(read.shape);
      }
      ops_.push_back(&op);
    }
    backward_of_.erase(kNone);
    was_checkpointed_ =
        program.recomputes() && !any_in(program.ops, [](const Op& op) { return op.is_recomputed; });
    add_activations();
    add_state();
    add_cache();
  }

  Footprint footprint() const {
    std::vector<MemoryUse> curve(ops_.size() + 1);
    for (const LiveRange& range : ranges_) {
      curve[range.first_write].*range.use += range.bytes / kBytesPerMib;
      curve[range.last_use + 1].*range.use -= range.bytes / kBytesPerMib;
    }
    curve.pop_back();
    for (size_t i = 1; i < curve.size(); ++i) {
      for (const Use use : kMemoryUses)
        curve[i].*use = std::max(0.0, curve[i].*use + curve[i - 1].*use);
    }
    const auto peak = std::max_element(
        curve.begin(), curve.end(), [](auto& a, auto& b) { return a.total_mib() < b.total_mib(); });
    const auto place = static_cast<size_t>(peak - curve.begin());
    std::vector<LargeTensor> live;
    std::vector<std::pair<size_t, double>> by_op;
    for (const LiveRange& range : ranges_) {
      if (range.use != &MemoryUse::activations_mib || range.first_write > place ||
          range.last_use < place)
        continue;
      const Op& op = *ops_[range.first_write];
      by_op.emplace_back(&op - program_.ops.data(), range.bytes / kBytesPerMib);
      live.push_back({std::string(op.name), op.origin->source(), range.bytes / kBytesPerMib});
    }
    return {*peak,
            thinned(curve),
            largest_of(live),
            tied_bytes_ * program_.weight_scale / kBytesPerMib,
            curve.back().total_mib() - curve.back().activations_mib - update_bytes_ / kBytesPerMib,
            false,
            results_bytes(peak->kv_cache_mib > 0) / kBytesPerMib,
            std::move(by_op)};
  }

 private:
  size_t end() const { return ops_.size() - 1; }
  void hold(double bytes, Use use) { ranges_.push_back({bytes, 0, end(), use}); }

  /// What the first matmul reads and the last one writes, and the cache that is returned.
  /// `generate` returns only tokens, and its cache is followed apart.
  double results_bytes(bool has_cache) const {
    const auto is_matmul = [](const Op* op) {
      return op->pass == Pass::kForward && op->is_modelled() && is_matrix_class(op->work->op_class);
    };
    const auto first = std::find_if(ops_.begin(), ops_.end(), is_matmul);
    if (first == ops_.end() || has_cache) return 0;
    const auto last = std::find_if(ops_.rbegin(), ops_.rend(), is_matmul);
    return (*first)->work->reads[0].bytes() + (*last)->work->writes[0].bytes() +
           returned_cache_bytes(ops_);
  }

  /// Until its own backward op or, if that is unknown, as far into the backward pass as it is from
  /// the forward's end.
  size_t kept_until(size_t place) const {
    if (const auto found = backward_of_.find(ops_[place]->sequence);
        found != backward_of_.end() && found->second > place)
      return found->second;
    if (place >= first_backward_) return place;
    return last_backward_ - (last_backward_ - first_backward_) * place / first_backward_;
  }

  /// Or a weight's cast, by PyTorch's kernel or the compiler's.
  bool holds_weight(const Work& work, const Operand& operand) const {
    return operand.is_weight || (weight_shapes_.contains(operand.shape) &&
                                 (is_cast(work) || work.op_class == OpClass::kCompiled));
  }

  /// A matmul saves only the inputs that its backward ops read, which the data flow shows: a
  /// frozen layer needs no input. Any other op's node may hold more than its kernels' work lists.
  bool saves_only_what_is_read(const Op& op) const {
    return (op.is(OpClass::kGemm) || op.is(OpClass::kConvolution) || op.name == "aten::mul") &&
           backward_of_.contains(op.sequence);
  }

  bool saves_for_backward(size_t place) const {
    const Op& op = *ops_[place];
    return (op.pass == Pass::kForward || op.is_recomputed) && first_backward_ > 0 &&
           !op.discards_activations && !(was_checkpointed_ && place < first_backward_ * 19 / 20);
  }

  /// Each storage lives from its first write to its last use, or until autograd lets it go.
  void add_activations() {
    const DataFlow flow(ops_);
    std::vector<size_t> last_uses = flow.last_uses();
    for (size_t place = 0; place < ops_.size(); ++place) {
      const Op& op = *ops_[place];
      add_parameters(place, flow);
      if (!op.is_modelled() || !saves_for_backward(place)) continue;
      const auto keep = [&](size_t value) {
        size_t& last = last_uses[flow[value].storage];
        last = std::max(last, kept_until(place));
      };
      if (keeps_inputs(op) && !saves_only_what_is_read(op))
        std::ranges::for_each(flow.reads(place), keep);
      for (size_t i = 0; i < op.work->writes.size(); ++i) {
        const Operand& write = op.work->writes[i];
        if (keeps_result(op) || is_mask(*op.work, write)) keep(flow.writes(place)[i]);
        if (op.name == "aten::hardtanh_")  // it saves a copy of its input
          ranges_.push_back({write.bytes(), place, kept_until(place)});
      }
    }
    for (size_t storage = 0; storage < last_uses.size(); ++storage) {
      const DataFlow::Value& first = flow[storage];
      const size_t begin = first.writer != kNone ? first.writer : first.readers[0];
      // The batch, or the result of an op whose work is unknown, counts if it is saved.
      const bool is_saved_input = begin < first_backward_ &&
                                  last_uses[storage] >= first_backward_ &&
                                  !holds_weight(*ops_[begin]->work, first.operand);
      if (first.storage == storage &&
          (first.writer != kNone ? is_activation(first) : is_saved_input))
        ranges_.push_back({first.operand.bytes(), begin, last_uses[storage]});
    }
  }

  /// Gradients and the optimiser's state are counted apart. Clipping and averaging pass over the
  /// parameters outside the optimiser's step.
  bool is_activation(const DataFlow::Value& value) const {
    const Op& op = *ops_[value.writer];
    return op.pass != Pass::kOptimizer && !op.is(OpClass::kOptimizer) && !op.stores_gradient &&
           (!value.operand.is_weight || op.pass == Pass::kForward || op.is_recomputed);
  }

  void add_parameters(size_t place, const DataFlow& flow) {
    const Op& op = *ops_[place];
    const Work& work = *op.work;
    if (op.stores_gradient && !work.writes.empty()) {
      gradient_bytes_ += work.writes[0].bytes();
      return ranges_.push_back(
          {work.writes[0].bytes(), accumulates_ ? 0 : place, end(), &MemoryUse::gradients_mib});
    }
    if (op.pass != Pass::kForward || work.op_class == OpClass::kOptimizer) return;
    // A look-up that is fused into a loop still has its table.
    if (work.op_class == OpClass::kEmbedding && (op.is_modelled() || op.is_compiled))
      note_table(op);
    for (size_t i = 0; i < flow.reads(place).size(); ++i) {
      const Operand& read = work.reads[i];
      if (flow[flow.reads(place)[i]].writer == kNone && holds_weight(work, read) &&
          !trained_.contains(read.shape))
        untrained_[read.elements] += read.bytes();
    }
  }

  void note_table(const Op& op) {
    if (!op.table || op.work->writes.empty()) return;
    Operand table = *op.table;
    table.dtype = op.work->writes[0].dtype;
    ++look_ups_[table.elements];
    if (!trained_.contains(table.shape)) tables_[table.elements] = table.bytes();
  }

  void add_cache() {
    const std::optional<ServedBatch>& batch = program_.serving.batch;
    for (const CacheGrowth& growth : batch
                                         ? std::vector{CacheGrowth{0, cache_bytes_of(ops_, *batch)}}
                                         : find_cache_growth(ops_))
      ranges_.push_back({growth.bytes * program_.serving.kv_scale, growth.place, end(),
                         &MemoryUse::kv_cache_mib});
    if (batch && batch->kind == "decode")
      hold(prompt_bytes(ops_, *batch), &MemoryUse::activations_mib);
  }

  void add_state() {
    double weight_bytes = gradient_bytes_;
    // A step that is a whole `generate` reads its weights once for each token.
    const double passes = look_ups_.empty() || first_backward_ > 0 ? 1 : look_ups_.rbegin()->second;
    for (const auto& [elements, bytes] : untrained_) weight_bytes += bytes / passes;
    for (const auto& [elements, bytes] : tables_)
      (untrained_.contains(elements) ? tied_bytes_ : weight_bytes) += bytes;
    hold(weight_bytes * program_.weight_scale, &MemoryUse::weights_mib);
    const auto update = [&](Words names) {
      return std::find_if(ops_.begin(), ops_.end(), [&](const Op* op) {
        return op->pass == Pass::kOptimizer && op->launches() && contains_any(op->name, names);
      });
    };
    const bool has_moment = contains_any(program_.optimizer, {"RMSprop", "Adagrad", "Lion"}) ||
                            update({"mul_", "fused_sgd"}) != ops_.end();
    hold(gradient_bytes_ * (contains_any(program_.optimizer, {"Adam", "Lamb", "LAMB"}) ? 2
                            : has_moment                                               ? 1
                                                                                       : 0),
         &MemoryUse::optimizer_mib);
    if (const auto root = update({"_foreach_sqrt"}); root != ops_.end()) {
      update_bytes_ = gradient_bytes_;
      ranges_.push_back({update_bytes_, static_cast<size_t>(root - ops_.begin()), end(),
                         &MemoryUse::optimizer_mib});
    }
    // cuBLAS keeps a workspace for each thread that calls it.
    constexpr double kWorkspaceBytes = 32 * kBytesPerMib;
    if (any_in(ops_, [](const Op* op) { return op->is(OpClass::kGemm); }))
      hold(kWorkspaceBytes * (first_backward_ > 0 ? 2 : 1), &MemoryUse::other_mib);
  }

  const Program& program_;
  std::vector<const Op*> ops_;
  std::map<uint32_t, size_t> backward_of_;  // by sequence number
  size_t first_backward_ = 0;
  size_t last_backward_ = 0;
  bool was_checkpointed_ = false;
  bool accumulates_ = false;
  std::map<double, double> look_ups_;  // by the table's elements
  std::set<uint64_t> trained_;
  std::set<uint64_t> weight_shapes_;
  std::vector<LiveRange> ranges_;
  std::map<double, double> untrained_;  // bytes, by the elements of one
  std::map<double, double> tables_;
  double gradient_bytes_ = 0;
  double tied_bytes_ = 0;
  double update_bytes_ = 0;  // that the optimiser frees again
};

}  // namespace

bool has_enough_shapes(const Program& program) {
  // Profilers before 2022 do not mark the backward pass.
  if (any_in(program.ops,
             [](const Op& op) { return op.work->is_backward && op.pass == Pass::kForward; }))
    return false;
  // Nor is it known which gradients a graph stores.
  const auto is_graphed_backward = [](const Op& op) {
    return op.pass == Pass::kBackward && op.is_in_graph();
  };
  if (any_in(program.ops, is_graphed_backward) &&
      !any_in(program.ops, [](const Op& op) { return op.stores_gradient; }))
    return false;
  if (!any_in(program.ops, [](const Op& op) { return is_matrix_class(op.work->op_class); }))
    return false;
  const auto time_ns = [](const Op& op) {
    return op.work->op_class < OpClass::kCommunication ? op.gpu_ns() : 0;
  };
  return sum_over(program.ops, [&](const Op& op) {
           return op.is_modelled() ? time_ns(op) + 1 : 0;
         }) > sum_over(program.ops, time_ns) / 2;
}

Footprint estimate_footprint(const Program& program) { return Liveness(program).footprint(); }

}  // namespace ridgeline
