#include "frontends/trace/tensor_inference.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/lists.h"
#include "base/text.h"
#include "job/editing.h"
#include "job/program/autograd.h"
#include "job/program/recomputed.h"

namespace ridgeline {
namespace {

/// How many accesses back a tensor is looked for. A result that is still unread by then went to an
/// op whose work is unknown.
constexpr size_t kReachInAccesses = 160;

bool is_sum(const Op& op) { return op.name == "aten::add" || op.name == "aten::add_"; }
bool is_projection(const Work& work) {
  return work.op_class == OpClass::kGemm && work.reads[1].is_weight;
}
bool is_plain_copy(const Work& work) {
  return work.op_class == OpClass::kCopy && work.reads.size() == 1 && !is_cast(work);
}
bool have_one_type(const Operand& a, const Operand& b) {
  return a.dtype == b.dtype || a.dtype == Dtype::kUnknown || b.dtype == Dtype::kUnknown;
}
/// A strided convolution reads fewer elements than the tensor of its shape has.
bool could_be_same(const Operand& a, const Operand& b) {
  return have_one_type(a, b) && (a.elements == b.elements || (a.shape != 0 && a.shape == b.shape));
}

class TensorInference {
 public:
  explicit TensorInference(const Program& program)
      : ops_(program.ops), weight_shapes_(weight_shapes(program)) {
    for (const Op& op : ops_) {
      for (const Operand& read : op.work->reads) {
        if (op.pass == Pass::kForward && !is_cast(*op.work) && !read.is_weight)
          read_sizes_.insert(read.elements);
      }
    }
  }

  TensorId tensors() const { return static_cast<TensorId>(tensors_.size() - 1); }

  void identify(const Op& op, Work& work) {
    op_ = &op;
    work_ = &work;
    const bool is_backward = op.pass == Pass::kBackward;
    if (is_backward) pass_gradients_through_sums();
    const bool read_saved = is_backward && match_saved();
    const TensorId shared = shared_input(read_saved);
    TensorId fresh = kUnknownTensor;  // the first input that was made for this op
    for (Operand& read : work.reads) {
      if (read.id != kUnknownTensor) continue;
      read.id = fits(read, shared) ? shared : take_unread(read);
      if (read.id != kUnknownTensor && fresh == kUnknownTensor && !is_weight(read)) fresh = read.id;
    }
    bool is_residual_sum = false;
    for (Operand& read : work.reads) {
      if (read.id != kUnknownTensor) continue;
      if (!is_weight(read)) read.id = read_again(read, fresh, is_residual_sum);
      if (read.id == kUnknownTensor) read.id = add_tensor(read);
      if (fresh == kUnknownTensor && !is_weight(read)) fresh = read.id;
    }
    for (const Operand& read : work.reads) recent_.push_back(read.id);
    const bool continues_formula =
        !is_residual_sum &&
        (op.is(OpClass::kElementwise) || op.is(OpClass::kCopy) || op.is(OpClass::kReduction));
    add_results(continues_formula ? fresh : kUnknownTensor);
    if (op.pass == Pass::kForward) note_forward(is_residual_sum);
    if (read_saved) node_gradient_ = {op.sequence, fresh};
    if (fresh != kUnknownTensor) previous_ = is_residual_sum ? &work : &layer_of(op);
  }

  /// For a forward op, or one that runs again in the backward pass.
  void note_saved(const Op& op) {
    if (op.sequence == kNone) return;
    const Work& work = *op.work;
    std::vector<Saved>& saved = saved_[op.sequence];
    for (const Operand& read : work.reads) {
      if (keeps_inputs(op)) saved.push_back({read});
    }
    for (const Operand& write : work.writes) {
      if (keeps_result(op) || is_mask(work, write)) saved.push_back({write});
    }
  }

 private:
  struct SeenTensor {
    Operand operand;
    const Op* writer = nullptr;
    bool is_unread = false;            // as a whole
    TensorId source = kUnknownTensor;  // the input of its writer, within one formula
  };

  struct Saved {
    Operand operand;
    bool is_matched = false;
  };

  bool is_weight(const Operand& operand) const {
    const bool may_move_weights = is_cast(*work_) || work_->op_class == OpClass::kCompiled ||
                                  (op_->pass == Pass::kBackward && op_->name == "aten::add_");
    return operand.is_weight || op_->pass == Pass::kOptimizer ||
           (may_move_weights && weight_shapes_.contains(operand.shape));
  }

  bool fits(const Operand& read, TensorId id) const {
    const Operand& known = tensors_[id].operand;
    return id != kUnknownTensor && known.is_weight == is_weight(read) && could_be_same(read, known);
  }

  bool is_unread(const Operand& read, TensorId id) const {
    return tensors_[id].is_unread && fits(read, id);
  }

  TensorId add_tensor(Operand operand) {
    operand.is_weight = is_weight(operand);
    tensors_.push_back({operand});
    return tensors();
  }

  template <typename Test>
  TensorId latest(Test test) const {
    for (const TensorId id : recent_ | std::views::reverse | std::views::take(kReachInAccesses)) {
      if (test(id)) return id;
    }
    return kUnknownTensor;
  }

  Saved* saved_like(const Operand& read) {
    for (Saved& saved : saved_[op_->sequence] | std::views::reverse) {
      const Operand& kept = saved.operand;
      // A softmax's node reads its result in two ops.
      const bool is_free = (!saved.is_matched || work_->is_backward) &&
                           std::ranges::count(work_->reads, kept.id, &Operand::id) == 0;
      if (is_free && kept.is_weight == read.is_weight &&
          (could_be_same(read, kept) || could_be_same(read, tensors_[kept.id].operand)))
        return &saved;
    }
    return nullptr;
  }

  /// The read that is no saved tensor or, if each could be one, that is most like a gradient.
  const Operand* gradient_read() {
    const std::vector<Operand>& reads = work_->reads;
    for (const Operand& read : reads) {
      if (!read.is_weight && saved_like(read) == nullptr) return &read;
    }
    const TensorId gradient =
        node_gradient_.first == op_->sequence ? node_gradient_.second : latest([&](TensorId id) {
          return any_in(reads, [&](const Operand& read) { return is_unread(read, id); });
        });
    const auto found =
        std::ranges::find_if(reads, [&](auto& read) { return fits(read, gradient); });
    return found == reads.end() ? reads.data() : &*found;
  }

  /// Rule 1. A power's node begins with an op that reads no gradient.
  bool match_saved() {
    if (!saved_.contains(op_->sequence) || is_sum(*op_) || work_->op_class == OpClass::kCompiled)
      return false;
    const Operand* gradient = op_->name == "aten::pow" ? nullptr : gradient_read();
    bool has_matched = false;
    for (Operand& read : work_->reads) {
      Saved* saved = &read == gradient ? nullptr : saved_like(read);
      if (saved == nullptr) continue;
      read.id = saved->operand.id;
      has_matched = saved->is_matched = true;
    }
    return has_matched;
  }

  /// The projection whose result `op` adds an adapter's to, or casts after that. Else its own work.
  const Work& layer_of(const Op& op) const {
    for (const Operand& read : op.work->reads) {
      const Op* writer = tensors_[read.id].writer;
      if (op.pass != Pass::kForward || writer == nullptr || writer == &op) continue;
      if (is_sum(op) && op.work->reads.size() == 2 && is_projection(*writer->work))
        return *writer->work;
      if (is_cast(*op.work) && is_sum(*writer)) return *previous_;
    }
    return *op.work;
  }

  /// A LoRA adapter casts its layer's input, and drops some of it, before it projects it.
  bool leads_to_projection() const {
    const auto next =
        std::ranges::find_if(ops_.subspan(size_t(op_ - ops_.data())), [](const Op& op) {
          return op.is_modelled() && !is_cast(*op.work) && op.work->form != Form::kDropout;
        });
    return next != ops_.end() && is_projection(*next->work);
  }

  /// Rule 2: query, key and value; a layer and its adapter; or the gradients of a layer's input,
  /// weight and bias.
  TensorId shared_input(bool read_saved) const {
    if (previous_ == nullptr) return kUnknownTensor;
    if (op_->pass == Pass::kForward)
      return is_projection(*previous_) && leads_to_projection() ? previous_->reads[0].id
                                                                : kUnknownTensor;
    const bool follows_matmul = is_matrix_class(previous_->op_class);
    // A compiled model is all one node.
    const bool shares = read_saved ? !work_->is_backward && (follows_matmul || !op_->is_compiled)
                                   : follows_matmul && work_->op_class == OpClass::kReduction;
    return shares && node_gradient_.first == op_->sequence ? node_gradient_.second : kUnknownTensor;
  }

  /// Rule 3. One result may hold query, key and value, and is then read in parts.
  TensorId take_unread(const Operand& read) {
    constexpr double kMaxParts = 32;
    const TensorId whole = latest([&](TensorId id) {
      return is_unread(read, id) &&
             !(is_plain_copy(*work_) && is_plain_copy(*tensors_[id].writer->work));
    });
    tensors_[whole].is_unread = false;
    if (whole != kUnknownTensor || op_->pass != Pass::kForward || is_weight(read)) return whole;
    const Operand& larger = tensors_[projected_].operand;
    const bool is_part = tensors_[projected_].is_unread && have_one_type(read, larger) &&
                         read.elements < larger.elements &&
                         kMaxParts * read.elements >= larger.elements &&
                         (op_->is(OpClass::kAttention) || !read_sizes_.contains(larger.elements));
    return is_part ? projected_ : kUnknownTensor;
  }

  /// Rule 4.
  TensorId read_again(const Operand& read, TensorId fresh, bool& is_residual_sum) {
    if (op_->pass == Pass::kBackward) {
      const auto passed = std::find_if(passed_on_.rbegin(), passed_on_.rend(),
                                       [&](TensorId id) { return fits(read, id); });
      if (passed != passed_on_.rend()) {
        const TensorId id = *passed;
        passed_on_.erase(std::next(passed).base(), passed_on_.end());
        return id;
      }
    }
    TensorId formula_input = kUnknownTensor;
    bool is_polynomial = false;  // as in GELU's x + c * x^3, which is no residual connection
    for (TensorId id = fresh; id != kUnknownTensor; id = tensors_[id].source) {
      if (formula_input != kUnknownTensor && !have_one_type(read, tensors_[id].operand)) break;
      if (id != fresh && fits(read, id)) formula_input = id;
      is_polynomial |= tensors_[id].writer != nullptr && tensors_[id].writer->name == "aten::pow";
    }
    if (op_->pass == Pass::kForward && is_sum(*op_) && !is_polynomial && fresh != kUnknownTensor) {
      const TensorId stream = residual_[read.elements];
      is_residual_sum = stream != fresh && fits(read, stream);
      if (is_residual_sum) return stream;
    }
    if (formula_input != kUnknownTensor) return formula_input;
    // Each layer has a KV cache of its own, which no op of the step wrote.
    const bool may_read_cache = op_->name == "aten::cat" || (is_matrix_class(work_->op_class) &&
                                                             !work_->reads.back().is_weight);
    return latest([&](TensorId id) {
      return fits(read, id) && !tensors_[id].is_unread &&
             (tensors_[id].writer != nullptr || !may_read_cache) &&
             std::ranges::count(work_->reads, id, &Operand::id) == 0;
    });
  }

  /// The backward of a sum launches nothing, and gives its gradient to both operands. Nodes run in
  /// falling order of their sequence numbers.
  void pass_gradients_through_sums() {
    for (; !sums_.empty() && sums_.back().first >= op_->sequence; sums_.pop_back()) {
      const double elements = sums_.back().second;
      passed_on_.push_back(latest([&](TensorId id) {
        const SeenTensor& known = tensors_[id];
        return known.writer != nullptr && known.writer->pass == Pass::kBackward &&
               !known.operand.is_weight && known.operand.elements == elements;
      }));
    }
  }

  void add_results(TensorId source) {
    const std::vector<Operand>& reads = work_->reads;
    const bool is_in_place = op_->name.ends_with('_') && op_->name != "aten::copy_";
    for (size_t i = 0; i < work_->writes.size(); ++i) {
      Operand& write = work_->writes[i];
      const bool overwrites = is_in_place && i < reads.size() && could_be_same(write, reads[i]);
      write.id = overwrites ? reads[i].id : add_tensor(write);
      SeenTensor& known = tensors_[write.id];
      known.writer = op_;
      known.is_unread = !is_mask(*work_, write);
      if (source < write.id) known.source = source;
      recent_.push_back(write.id);
    }
  }

  /// A residual stream begins at the first tensor of its size that a layer reads. It moves on at
  /// each sum, and at an activation that follows one.
  void note_forward(bool is_residual_sum) {
    const Work& work = *work_;
    if (work.reads.empty() || work.writes.empty()) return;
    const Operand& input = work.reads[0];
    const Operand& result = work.writes[0];
    if (is_projection(work) ||
        (input.id == projected_ && input.elements == tensors_[projected_].operand.elements))
      projected_ = result.id;
    if (is_sum(*op_) && work.reads.size() == 2 && input.elements == work.reads[1].elements)
      sums_.emplace_back(op_->sequence, result.elements);
    TensorId& stream = residual_[input.elements];
    if (stream == kUnknownTensor && (is_matrix_class(work.op_class) || op_->is(OpClass::kNorm)))
      stream = input.id;
    const bool activates = stream == input.id && work.op_class == OpClass::kElementwise &&
                           work.reads.size() == 1 && op_->name != "aten::pow";
    if (is_residual_sum || activates) stream = result.id;
  }

  std::span<const Op> ops_;
  Shapes weight_shapes_;
  std::unordered_set<double> read_sizes_;  // of the forward pass's activations
  std::vector<SeenTensor> tensors_{{}};    // by id
  std::vector<TensorId> recent_;           // each access so far
  TensorId projected_ = kUnknownTensor;    // the last projection's result, or what it has become
  const Op* op_ = nullptr;
  Work* work_ = nullptr;
  const Work* previous_ = nullptr;  // of the last op that read an activation

  std::unordered_map<double, TensorId> residual_;           // by its elements
  std::unordered_map<uint32_t, std::vector<Saved>> saved_;  // by sequence number
  std::vector<std::pair<uint32_t, double>> sums_;           // their sequence numbers and elements
  std::vector<TensorId> passed_on_;                         // gradients that a sum's backward gave
  std::pair<uint32_t, TensorId> node_gradient_{kNone, kUnknownTensor};
};

}  // namespace

void infer_tensor_ids(Program& program) {
  const std::vector<const Op*> originals = program.recomputes()
                                               ? recomputed_originals(program)
                                               : std::vector<const Op*>(program.ops.size());
  TensorInference inference(program);
  for (size_t i = 0; i < program.ops.size(); ++i) {
    Op& op = program.ops[i];
    if (!op.is_modelled()) continue;
    if (originals[i] != nullptr)
      op.work = originals[i]->work;  // it writes the same tensors again
    else
      inference.identify(op, op.edit_work());
    op.measured_work = op.work;
    if (op.pass == Pass::kForward || originals[i] != nullptr) inference.note_saved(op);
  }
  program.tensors = inference.tensors();
}

}  // namespace ridgeline
