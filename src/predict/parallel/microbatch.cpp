#include "predict/parallel/microbatch.h"

#include <map>
#include <ranges>
#include <set>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"

namespace ridgeline {
namespace {

bool is_forward_layer(const Op& op) {
  return is_forward_linear(op) || (op.pass == Pass::kForward && op.is(OpClass::kConvolution));
}

/// A language model's last matmul, which widens each token to the vocabulary. Null if it has none.
const Work* find_head(const Program& program) {
  const auto backwards = std::views::reverse(program.ops);
  const auto last = std::ranges::find_if(backwards, is_forward_linear);
  const bool widens = last != backwards.end() && last->work->matmul.n > last->work->matmul.k;
  return widens && any_in(program.ops, attends) ? last->work.get() : nullptr;
}

/// The head's matmuls in both passes, and the ops that follow each, such as the loss.
std::set<const Op*> ops_of_head(const Program& program, const Work& head) {
  std::set<const Op*> ops;
  bool is_in_head = false;
  for (const Op& op : program.ops) {
    const Matmul& matmul = op.work->matmul;
    if (is_matrix_class(op.work->op_class))
      is_in_head = std::ranges::count(std::array{matmul.m, matmul.n, matmul.k}, head.matmul.n) > 0;
    if (is_in_head) ops.insert(&op);
  }
  return ops;
}

}  // namespace

bool is_forward_linear(const Op& op) {
  return op.pass == Pass::kForward && op.is(OpClass::kGemm) && op.work->reads[1].is_weight;
}

bool attends(const Op& op) {
  return op.is(OpClass::kAttention) ||
         (op.is(OpClass::kSoftmax) && !contains(op.name, "log_softmax"));
}

double count_layers(const Program& program) {
  constexpr ptrdiff_t kMaxLayersInBlock = 10;
  const ptrdiff_t layers = std::ranges::count_if(program.ops, is_forward_layer);
  const ptrdiff_t blocks = std::ranges::count_if(
      program.ops, [](const Op& op) { return op.pass == Pass::kForward && attends(op); });
  return static_cast<double>(blocks * kMaxLayersInBlock >= layers ? std::min(blocks, layers)
                                                                  : layers);
}

std::optional<Operand> residual_of(const Program& program) {
  std::map<double, std::pair<int, Operand>> counts;
  for (const Op& op : program.ops) {
    if (!is_forward_layer(op)) continue;
    auto& [count, operand] = counts[op.work->reads[0].elements];
    ++count;
    operand = op.work->reads[0];
  }
  if (counts.empty()) return std::nullopt;
  return std::ranges::max_element(counts, {}, [](auto& one) { return one.second.first; })
      ->second.second;
}

void Microbatch::time_parts(const Replay& replay,
                            const std::function<bool(const Op&)>& is_in_layer) {
  for (const Node& node : replay.graph().nodes()) {
    if (node.op == nullptr || node.op->pass == Pass::kOptimizer) continue;
    const bool is_layer = is_in_layer(*node.op);
    PartTimes& part = is_layer ? layer_time : head_time;
    (node.lane == Lane::kHost                                  ? part.host_ns
     : node.action->traits.op_class == OpClass::kCommunication ? part.exchange_ns
     : node.op->pass == Pass::kForward                         ? part.forward_ns
                                                               : part.backward_ns) +=
        node.duration_ns / (is_layer ? layers : 1);
  }
}

Microbatch even_microbatch(double layers, const MemoryUse& memory, double gradient_bytes) {
  // Only bytes are known and not parameters, so each byte of the weights counts as one.
  const double weights =
      memory.weights_mib > 0 ? memory.weights_mib * kBytesPerMib : gradient_bytes;
  const double activations = memory.activations_mib * kBytesPerMib;
  const bool trains = gradient_bytes > 0;
  return {.layers = layers,
          .layer = {.dense_parameters = weights / layers,
                    .dense_bytes = weights / layers,
                    .saved_bytes = trains ? activations / layers : 0,
                    .cache_bytes = memory.kv_cache_mib * kBytesPerMib / layers},
          .state = {.working = share(gradient_bytes, weights),
                    .kept_gradient = share(memory.gradients_mib * kBytesPerMib, weights),
                    .sent_gradient = share(gradient_bytes, weights),
                    .moments = share(memory.optimizer_mib * kBytesPerMib, weights)},
          .transient_bytes = trains ? 0 : activations,
          .other_bytes = memory.other_mib * kBytesPerMib};
}

Microbatch microbatch_of(const Job& job, double layers, const MemoryUse& memory,
                         double gradient_bytes) {
  const Program& program = job.program;
  Microbatch microbatch = even_microbatch(layers, memory, gradient_bytes);
  microbatch.boundary_bytes = residual_of(program).value_or(Operand()).bytes();
  const double weights = layers * microbatch.layer.dense_bytes;
  // The gradients that are as large as the head's weight are its own, and then the embedding's.
  const Work* head = find_head(program);
  for (const Op& op : program.ops) {
    if (head == nullptr || !op.stores_gradient || op.work->writes.empty() ||
        op.work->writes[0].elements != head->reads[1].elements)
      continue;
    PartSizes& end = microbatch.head.dense_bytes == 0 ? microbatch.head : microbatch.embedding;
    end.dense_parameters = end.dense_bytes = std::min(weights / 2, op.work->writes[0].bytes());
  }
  microbatch.layer.dense_parameters = microbatch.layer.dense_bytes =
      (weights - microbatch.head.dense_bytes - microbatch.embedding.dense_bytes) / layers;

  const std::set<const Op*> head_ops =
      head != nullptr ? ops_of_head(program, *head) : std::set<const Op*>();
  const Replay replay(program, job.machine);
  microbatch.time_parts(replay, [&](const Op& op) { return !head_ops.contains(&op); });
  microbatch.head_in_layers =
      share(microbatch.head_time.compute_ns(), microbatch.layer_time.compute_ns());
  const double update_ns = sum_over(replay.graph().nodes(), [](const Node& node) {
    return node.lane == Lane::kStream && node.op->pass == Pass::kOptimizer ? node.duration_ns : 0;
  });
  microbatch.update_ns = [=](double own) { return update_ns * share(own, weights); };
  return microbatch;
}

std::optional<Power> active_power(const Replay& replay, const Machine& machine) {
  std::optional<Power> power = capped_power(replay, machine);
  if (power) power->energy_j -= machine.gpu->idle_w * replay.step_ms() / 1e3;
  return power;
}

std::optional<Power> power_over(std::optional<Power> active, const Layout& layout, double step_ms,
                                const Machine& machine) {
  if (!active) return active;
  // The governor saw one microbatch, and not the whole step.
  const double active_j = layout.microbatches * active->energy_j / layout.pipeline;
  active->power_w = std::min(machine.gpu->idle_w + 1e3 * active_j / step_ms,
                             machine.clock_policy.power_limit_w.value_or(machine.gpu->tdp_w));
  active->energy_j = active->power_w * step_ms / 1e3;
  return active;
}

}  // namespace ridgeline
