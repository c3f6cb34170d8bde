#include "frontends/trace/op_context.h"

#include <set>

#include "base/text.h"
#include "decode/timeline/inputs.h"
#include "decode/timeline/lookup.h"
#include "job/program/recomputed.h"

namespace ridgeline {
namespace {

uint32_t event_around(const Timeline& timeline, const Op& op, std::string_view name) {
  return enclosing(timeline, op.host_event, [name](std::string_view own) { return own == name; });
}

std::optional<Tensor> first_tensor(const Timeline& timeline, const HostEvent& event) {
  const std::vector<Argument> arguments = unpack_inputs(timeline.inputs[event.inputs]);
  if (arguments.empty() || arguments[0].tensors.empty()) return std::nullopt;
  return arguments[0].tensors[0];
}

std::optional<Operand> table_of(const Timeline& timeline, const Op& op) {
  const uint32_t look_up = event_around(timeline, op, "aten::embedding");
  const std::optional<Tensor> table =
      look_up == kNone ? std::nullopt : first_tensor(timeline, timeline.host[look_up]);
  return table ? std::optional(operand_of(*table)) : std::nullopt;
}

/// Transformers' losses turn their logits to fp32. That launches nothing if they are so already.
void note_upcast_logits(const Timeline& timeline, Program& program) {
  const auto loss = std::find_if(program.ops.begin(), program.ops.end(), [](const Op& op) {
    return op.name == "aten::_log_softmax" && op.is_modelled() && op.host_event != kNone;
  });
  if (loss == program.ops.end()) return;
  const auto head =
      std::find_if(std::make_reverse_iterator(loss), program.ops.rend(),
                   [](const Op& op) { return op.is(OpClass::kGemm) && op.host_event != kNone; });
  if (head == program.ops.rend()) return;
  const uint32_t called = outermost_op(timeline, loss->host_event);
  const Span between{timeline.host[head->host_event].end_ns,
                     timeline.host[called == kNone ? loss->host_event : called].start_ns};
  for (const HostEvent& event : timeline.host) {
    if (!between.holds(event.start_ns) || timeline.names[event.name] != "aten::to") continue;
    const std::optional<Tensor> cast = first_tensor(timeline, event);
    loss->reads_upcast |= cast && cast->elements() == loss->work->elements();
  }
}

/// To checkpoint a model whose table is frozen, Transformers has the look-up's result require a
/// gradient. Autograd stores that like a parameter's, but it is an activation's.
void disown_gradients_of_inputs(Program& program) {
  std::set<uint64_t> stored;
  std::set<uint64_t> weights;
  for (const Op& op : program.ops) {
    if (op.stores_gradient && !op.work->writes.empty()) stored.insert(op.work->writes[0].shape);
    if (op.table) weights.insert(op.table->shape);
    for (const Operand& read : op.work->reads) {
      if (read.is_weight) weights.insert(read.shape);
    }
  }
  std::set<double> inputs;  // their elements
  for (const Op& op : program.ops) {
    if (op.table && !stored.contains(op.table->shape) && !op.work->writes.empty())
      inputs.insert(op.work->writes[0].elements);
  }
  for (Op& op : program.ops) {
    if (!op.stores_gradient || op.work->writes.empty()) continue;
    const Operand& gradient = op.work->writes[0];
    if (!inputs.contains(gradient.elements) || weights.contains(gradient.shape)) continue;
    op.stores_gradient = false;
    op.work = op.measured_work = std::make_shared<Work>();
  }
}

/// Autograd's thread has no frames, and a whole block runs again inside the node of its last op.
void place_recomputed(Program& program) {
  const std::vector<const Op*> originals = recomputed_originals(program);
  for (size_t i = 0; i < originals.size(); ++i) {
    if (originals[i] != nullptr) program.ops[i].origin = originals[i]->origin;
  }
}

}  // namespace

void note_context(const Workload& workload, Program& program) {
  const Timeline& timeline = workload.timeline;
  for (Op& op : program.ops) {
    if (op.host_event == kNone) continue;
    op.origin = &workload.origins.of(op.host_event);
    if (const uint32_t called = outermost_op(timeline, op.host_event); called != kNone)
      op.called = timeline.name_of(called);
    op.inner_host_ns = std::min(op.host_ns(), timeline.host[op.host_event].duration_ns());
    if (op.work->op_class == OpClass::kEmbedding) op.table = table_of(timeline, op);
    op.is_overwritten =
        op.is(OpClass::kSoftmax) && event_around(timeline, op, "aten::_safe_softmax") != kNone;
  }
  if (has_frames(timeline) && program.recomputes()) place_recomputed(program);
  disown_gradients_of_inputs(program);
  note_upcast_logits(timeline, program);
}

}  // namespace ridgeline
