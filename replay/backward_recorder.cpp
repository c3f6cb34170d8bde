#include "backward_recorder.h"

#include "interception.h"

namespace ridgeline::replay {

BackwardRecorder::BackwardRecorder(const BackwardGraph& graph, c10::Device device)
    : device_(device) {
  for (const auto& [storage, address] : graph.inputs) add_value(storage, address);
  for (const at::Tensor& leaf : graph.leaves) {
    const at::Tensor& gradient = leaf.grad();
    if (gradient.defined())
      leaves_.push_back({leaf, gradient, gradient._version()});
    else
      leaves_.push_back({leaf});
  }
}

bool BackwardRecorder::is_known(const c10::Storage& storage) const {
  return value_numbers_.count(storage.unsafeGetStorageImpl()) > 0;
}

void BackwardRecorder::add_value(const c10::Storage& storage, const char* address) {
  value_numbers_.emplace(storage.unsafeGetStorageImpl(), values_.size());
  values_.push_back({storage.getWeakStorageImpl(), address});
}

void BackwardRecorder::add_allocation(const c10::Storage& storage) {
  allocations_.emplace_back(values_.size(), storage.nbytes());
  add_value(storage, address_of(storage));
}

/// The engine does not see `empty`. Any other storage that no node has owned up to spoils the plan.
BackwardPlan::Place BackwardRecorder::use(const c10::Storage& storage, const char* address) {
  if (!is_known(storage)) {
    if (storage.nbytes() > 0 && !watch_.find(address_of(storage))) spoil();
    add_allocation(storage);
  }
  const size_t value = value_numbers_[storage.unsafeGetStorageImpl()];
  values_[value].last_part = plan_.parts.size();
  return {value, address - values_[value].address};
}

BackwardPlan::Tensor BackwardRecorder::use(const at::Tensor& tensor) {
  return {use(tensor.storage(), address_of(tensor)), Layout::of(tensor)};
}

void BackwardRecorder::add_part(BackwardPlan::Work work) {
  plan_.parts.push_back({std::move(work), std::exchange(allocations_, {})});
}

void BackwardRecorder::note(const Stretch& stretch) {
  if (stretch.has_draws()) spoil();
  if (is_spoilt_) return;
  BackwardPlan::Owed owed{&stretch.end()};
  const Program program(stretch.end().path(), device_);
  for (size_t index = 0; index < stretch.slots().size(); ++index) {
    const Slot& slot = stretch.slots()[index];
    const bool is_made = program.uses()[index].is_made;
    if (is_made && slot.is_held()) add_allocation(slot.storage);
    const bool is_temporary = is_made && !slot.is_held();
    owed.bases.push_back(is_temporary ? std::nullopt : std::optional(use(slot.storage, slot.base)));
  }
  add_part(std::move(owed));
}

void BackwardRecorder::note(const c10::OperatorHandle& op, const Traits& traits,
                            const torch::jit::Stack& stack, c10::function_ref<void()> run) {
  if (!traits.has_static_results || !ThreadMode::is_ordinary()) spoil();
  BackwardPlan::Eager eager{op, ThreadMode::now()};
  eager.mode.excluded = eager.mode.excluded | kOwnKeys;
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  if (!is_spoilt_) note_arguments(eager, arguments);
  if (is_spoilt_) return run();

  std::vector<std::pair<at::Tensor, const char*>> operands;
  for (const auto& [position, operand] : eager.operands) {
    const at::Tensor& tensor = position.in(arguments).toTensor();
    operands.emplace_back(tensor, address_of(tensor));
  }
  run();
  for (size_t index = 0; index < operands.size(); ++index) {
    const auto& [tensor, address] = operands[index];
    if (!eager.operands[index].second.layout.describes(tensor) || address_of(tensor) != address)
      spoil();
  }
  note_results(eager, torch::jit::last(stack, op.schema().returns().size()));
  add_part(std::move(eager));
  ++plan_.eager_ops;
}

void BackwardRecorder::note_upload(const at::Tensor& from, const at::Tensor& uploaded) {
  if (!is_known(from.storage()) && from.dim() > 0) spoil();
  if (is_spoilt_) return;
  add_value(uploaded.storage(), address_of(uploaded));
  const size_t value = use(uploaded).place.value;
  if (is_known(from.storage()))
    add_part(BackwardPlan::Upload{use(from), uploaded.scalar_type(), value});
  else
    add_part(BackwardPlan::Upload{copy_of_number(from), uploaded.scalar_type(), value});
}

/// A number on the CPU is a constant, since each one that a node has saved is among its words.
void BackwardRecorder::note_arguments(BackwardPlan::Eager& eager,
                                      c10::ArrayRef<c10::IValue> arguments) {
  append_copies(arguments, eager.arguments);
  for_each_leaf(arguments, [&](Position position, const c10::IValue& value) {
    if (value.isStorage() || value.isGenerator() || value.isStream()) spoil();
    if (!is_defined_tensor(value)) return;
    const at::Tensor& tensor = value.toTensor();
    if (!is_plain(tensor)) return spoil();
    const bool is_wrapped = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    if (is_known(tensor.storage()) || (tensor.device() == device_ && !is_wrapped)) {
      eager.operands.emplace_back(position, use(tensor));
      position.put({}, eager.arguments.data());
    } else if (tensor.is_cpu() && tensor.dim() == 0) {
      position.put(copy_of_number(tensor), eager.arguments.data());
    } else {
      spoil();
    }
  });
}

/// Whatever came back to the host could steer the rest of the pass.
void BackwardRecorder::note_results(BackwardPlan::Eager& eager,
                                    c10::ArrayRef<c10::IValue> returns) {
  const size_t values_before = values_.size();
  for_each_leaf(returns, [&](Position position, const c10::IValue& value) {
    if (!value.isNone() && !value.isTensor()) spoil();
    if (!is_defined_tensor(value)) return;
    const at::Tensor& tensor = value.toTensor();
    if (!is_plain(tensor) || tensor.device() != device_) return spoil();
    if (!is_known(tensor.storage())) add_value(tensor.storage(), address_of(tensor.storage()));
    const BackwardPlan::Tensor result = use(tensor);
    if (result.place.value >= values_before) eager.results.emplace_back(position, result);
  });
}

std::optional<BackwardPlan> BackwardRecorder::finish() {
  for (size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
    const auto& [tensor, old_gradient, old_version] = leaves_[leaf];
    const at::Tensor& gradient = tensor.grad();
    if (old_gradient.defined()) {
      if (!gradient.is_same(old_gradient)) return std::nullopt;
      if (gradient._version() != old_version) plan_.summed_gradients.push_back(leaf);
    } else if (gradient.defined()) {
      if (!is_plain(gradient) || !is_known(gradient.storage())) return std::nullopt;
      plan_.new_gradients.emplace_back(leaf, use(gradient));
    }
  }
  if (is_spoilt_) return std::nullopt;
  plan_.values = values_.size();
  for (size_t value = 0; value < values_.size(); ++value) {
    const std::optional<size_t> last_part = values_[value].last_part;
    if (!last_part)
      plan_.unused_inputs.push_back(value);
    else if (*last_part < plan_.parts.size())
      plan_.parts[*last_part].last_uses.push_back(value);
  }
  return std::move(plan_);
}

}  // namespace ridgeline::replay
