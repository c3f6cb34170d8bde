#include "frontends/trace/captured.h"

#include <map>

#include "base/text.h"
#include "decode/timeline/captures.h"
#include "decode/timeline/inputs.h"
#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxCells = size_t{1} << 28;  // of all alignments together; each takes a byte

/// An op that may have launched kernels.
struct Candidate {
  const HostEvent* op = nullptr;
  OpClass op_class = OpClass::kOther;
};

OpClass class_of(const Timeline& timeline, const HostEvent& op) {
  // `item()` waits for the GPU, which a capture forbids: so its tensor was on the host.
  if (timeline.names[op.name] == "aten::_local_scalar_dense") return OpClass::kOther;
  // A long list of parameters records no shapes: the kernels tell its size later.
  const Work work = model_op({without_prefix(timeline.names[op.name], "aten::"),
                              unpack_inputs(timeline.inputs[op.inputs]), Dtype::kFp32, 1});
  return work.is_modelled() ? work.op_class : OpClass::kOther;
}

/// In the order that they end. Of a chain of wrappers, such as `relu` and `clamp_min`, the
/// innermost.
std::vector<Candidate> candidates_of(const Timeline& timeline, const Capture& capture) {
  std::vector<Candidate> candidates;
  std::vector<Candidate> open;
  const auto close_before = [&](int64_t time_ns) {
    for (; !open.empty() && open.back().op->end_ns <= time_ns; open.pop_back()) {
      if (open.back().op_class != OpClass::kOther) candidates.push_back(open.back());
    }
  };
  for (const HostEvent& op : capture) {
    close_before(op.start_ns);
    const OpClass op_class = class_of(timeline, op);
    if (op_class == OpClass::kOther) continue;
    if (!open.empty() && open.back().op_class == op_class) open.back().op_class = OpClass::kOther;
    open.push_back({&op, op_class});
  }
  close_before(INT64_MAX);
  return candidates;
}

/// The word of an op's name that its kernel is likeliest to share: `add`, `gelu`, `layer`.
std::string_view telling_word(std::string_view op_name) {
  for (const std::string_view word : split(without_prefix(op_name, "aten::"), '_')) {
    if (!is_one_of(word, {"", "native", "foreach", "fused", "cudnn"})) return word;
  }
  return op_name;
}

class Aligner {
 public:
  Aligner(const Timeline& timeline, std::span<const KernelTraits> traits)
      : timeline_(timeline), traits_(traits) {}

  /// For each kernel its op, or null.
  const std::vector<const HostEvent*>& align(const Capture& capture,
                                             const std::vector<StringId>& kernels) {
    const auto [entry, is_new] = aligned_.try_emplace({&capture, kernels}, kernels.size());
    if (!is_new || capture.size() > cells_left_ / kernels.size()) return entry->second;
    const std::vector<Candidate> ops = candidates_of(timeline_, capture);
    cells_left_ -= std::max(ops.size() * kernels.size(), capture.size());
    std::vector<const Candidate*> owners = pair_up(ops, kernels);
    adopt_helpers(owners, kernels);
    if (is_ambiguous(owners, kernels)) return entry->second;
    for (size_t i = 0; i < owners.size(); ++i)
      entry->second[i] = owners[i] == nullptr ? nullptr : owners[i]->op;
    return entry->second;
  }

 private:
  /// How strongly the names suggest that the op launched the kernel; 0 if it cannot have.
  int affinity(const Candidate& op, StringId kernel) const {
    const OpClass kernel_class = traits_[kernel].op_class;
    const std::string_view name = timeline_.names[op.op->name];
    if (is_matrix_class(op.op_class) || is_matrix_class(kernel_class)) {
      const bool is_pointwise_filter =
          op.op_class == OpClass::kConvolution && kernel_class == OpClass::kGemm;
      return op.op_class == kernel_class || is_pointwise_filter ? 8 : 0;
    }
    if (op.op_class == OpClass::kCompiled) return name == timeline_.names[kernel] ? 8 : 0;
    const std::string kernel_name = lower_case(timeline_.names[kernel]);
    // Every kernel for a list of tensors has "mul" in its name, before what it does.
    const size_t list = kernel_name.rfind("multi_tensor");
    const size_t from = list == std::string::npos ? 0 : list + 1;
    return (kernel_name.find(telling_word(name), from) != std::string::npos ? 4 : 0) +
           (op.op_class == kernel_class ? 2 : 0);
  }

  /// The pairs, in order, with the greatest total affinity.
  std::vector<const Candidate*> pair_up(const std::vector<Candidate>& ops,
                                        const std::vector<StringId>& kernels) const {
    enum class Move : uint8_t { kSkipOp, kSkipKernel, kPair };
    std::vector<Move> moves(ops.size() * kernels.size());
    std::vector<int> best(kernels.size() + 1);
    std::map<std::pair<StringId, OpClass>, std::vector<uint8_t>> affinities;
    for (size_t i = 0; i < ops.size(); ++i) {
      std::vector<uint8_t>& row = affinities[{ops[i].op->name, ops[i].op_class}];
      for (size_t k = row.size(); k < kernels.size(); ++k) {
        const int strength = affinity(ops[i], kernels[k]);
        // A run of one kernel is likelier to be one op's than to be shared.
        const bool opens_run = strength > 0 && (k == 0 || kernels[k] != kernels[k - 1]);
        row.push_back(static_cast<uint8_t>(strength + (opens_run ? 1 : 0)));
      }
      int without_either = 0;
      for (size_t k = 0; k < kernels.size(); ++k) {
        const int paired = std::exchange(without_either, best[k + 1]) + row[k];
        const int most = std::max({best[k + 1], best[k], paired});
        moves[i * kernels.size() + k] = most == best[k + 1] ? Move::kSkipOp
                                        : most == best[k]   ? Move::kSkipKernel
                                                            : Move::kPair;
        best[k + 1] = most;
      }
    }
    std::vector<const Candidate*> owners(kernels.size());
    for (size_t i = ops.size(), k = kernels.size(); i > 0 && k > 0;) {
      const Move move = moves[(i - 1) * kernels.size() + k - 1];
      if (move == Move::kPair) owners[k - 1] = &ops[i - 1];
      if (move != Move::kSkipKernel) --i;
      if (move != Move::kSkipOp) --k;
    }
    return owners;
  }

  /// An op may launch several kernels: more of its kind, or ones that prepare or finish a matmul.
  void adopt_helpers(std::vector<const Candidate*>& owners,
                     const std::vector<StringId>& kernels) const {
    const auto adopt = [&](size_t k, const Candidate* neighbour, Words helpers) {
      if (owners[k] != nullptr || neighbour == nullptr) return;
      const bool helps = is_matrix_class(neighbour->op_class) &&
                         contains_any(lower_case(timeline_.names[kernels[k]]), helpers);
      // A matmul that follows another is likelier to be one that has no cost model.
      const bool is_alike =
          affinity(*neighbour, kernels[k]) > 0 && !(neighbour->op_class == OpClass::kGemm &&
                                                    traits_[kernels[k]].op_class == OpClass::kGemm);
      if (helps || is_alike) owners[k] = neighbour;
    };
    for (size_t k = 1; k < owners.size(); ++k)
      adopt(k, owners[k - 1], {"splitk", "split_k", "cudnn", "tonchw", "tonhwc", "memset"});
    for (size_t k = owners.size() - 1; k > 0; --k)
      adopt(k - 1, owners[k], {"cudnn", "tonhwc", "memset"});
  }

  /// Matmuls look alike. With many left over, as a recurrent layer's are, the rest may be shifted.
  bool is_ambiguous(const std::vector<const Candidate*>& owners,
                    const std::vector<StringId>& kernels) const {
    size_t matmuls = 0;
    size_t left_over = 0;
    for (size_t k = 0; k < kernels.size(); ++k) {
      if (traits_[kernels[k]].op_class != OpClass::kGemm) continue;
      ++matmuls;
      if (owners[k] == nullptr) ++left_over;
    }
    return 10 * left_over > matmuls;
  }

  const Timeline& timeline_;
  std::span<const KernelTraits> traits_;
  std::map<std::pair<const Capture*, std::vector<StringId>>, std::vector<const HostEvent*>>
      aligned_;
  size_t cells_left_ = kMaxCells;
};

}  // namespace

std::vector<CapturedCall> find_captured_calls(const Timeline& timeline,
                                              std::span<const KernelTraits> traits_by_name) {
  if (timeline.captures.empty()) return {};
  std::map<uint32_t, std::vector<uint32_t>> events_by_launch;
  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    const uint32_t launch = timeline.gpu[i].launch;
    if (launch != kNone && capture_of(timeline, timeline.host[launch]) != nullptr)
      events_by_launch[launch].push_back(i);
  }
  Aligner aligner(timeline, traits_by_name);
  std::vector<CapturedCall> calls;
  for (const auto& [launch, events] : events_by_launch) {
    std::vector<StringId> kernels;
    for (const uint32_t event : events) kernels.push_back(timeline.gpu[event].name);
    const Capture* capture = capture_of(timeline, timeline.host[launch]);
    const auto& ops = aligner.align(*capture, kernels);
    for (size_t k = 0; k < events.size(); ++k) {
      if (ops[k] == nullptr) continue;
      if (k == 0 || ops[k] != ops[k - 1]) calls.push_back({capture, ops[k]});
      calls.back().gpu_events.push_back(events[k]);
    }
  }
  return calls;
}

}  // namespace ridgeline
