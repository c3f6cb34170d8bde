// The engine's part in uploads: which calls have their operands on the host taken to the device.
#include "engine.h"

namespace ridgeline::replay {

std::optional<at::Tensor> Engine::move_to(c10::Device device, const at::Tensor& tensor,
                                          c10::ScalarType dtype, bool blocks) {
  if (!may_upload(device, tensor, dtype, blocks)) return std::nullopt;
  spoil_recording();
  return upload_now(tensor, dtype, blocks);
}

bool Engine::may_upload(c10::Device device, const at::Tensor& tensor, c10::ScalarType dtype,
                        bool blocks) {
  if (OwnWork::is_under_way() || !is_on_duty() ||
      !is_uploadable(tensor, dtype, blocks ? kMaxUploadBytes : kMaxUnblockedUploadBytes))
    return false;
  // A copy that does not block converts on the device, and may read what is still being written.
  if (!blocks && (dtype != tensor.scalar_type() || !is_only_aten_in_flight())) return false;
  const Turn turn = take_turn();
  // Whoever has been given a tensor's address may count on the wait, and trip no wire.
  return stretch_ && stretch_->device()->id() == device && exports_.is_empty() &&
         device.index() == backend::current_index() && stretch_->device()->is_on_default_stream();
}

at::Tensor Engine::upload_now(const at::Tensor& tensor, c10::ScalarType dtype, bool blocks) {
  Device& device = *stretch_->device();
  // Such work may be writing to the host's memory, or reading it, and the job counts on this wait.
  // It may also need another thread to go on, so the turn is not held meanwhile.
  if (blocks && !is_only_aten_in_flight()) {
    settle();
    note_wait();
    const OwnWork own;
    const GilRelease released;
    device.wait();
  }
  const Turn turn = take_turn();
  at::Tensor uploaded = upload(tensor, dtype, device);
  if (blocks) wait_.owe();
  return uploaded;
}

bool Engine::upload_operands(const Traits& traits, c10::Device device, torch::jit::Stack& stack) {
  c10::IValue* arguments = stack.data() + stack.size() - traits.writes.size();
  const at::Tensor& target = arguments[0].toTensor();
  if (!target.defined() || target.device() != device || !is_plain(target) ||
      !is_allocators(target.storage()))
    return false;
  const auto upload_as = [&](const at::Tensor& tensor, c10::ScalarType dtype) {
    at::Tensor uploaded = upload_now(tensor, dtype, /*blocks=*/true);
    if (recorder_ != nullptr) recorder_->note_upload(tensor, uploaded);
    return uploaded;
  };
  if (traits.host_operands == Traits::HostOperands::kSource) {
    const at::Tensor source = arguments[1].toTensor();
    if (arguments[2].toBool() || !may_upload(device, source, target.scalar_type(), true))
      return false;
    arguments[1] = upload_as(source, target.scalar_type());
    return true;
  }

  const auto is_on_host = [](const c10::IValue& value) {
    return is_defined_tensor(value) && value.toTensor().is_cpu();
  };
  const bool has_host_value = traits.writes.size() > 2 && is_on_host(arguments[2]);
  if (!has_host_value && std::ranges::none_of(arguments[1].toListRef(), is_on_host)) return false;
  const std::optional<c10::DimVector> shape = shape_of_indices(arguments[1].toListRef());
  if (!shape) return false;
  bool has_uploaded = false;
  arguments[1] = arguments[1].toList().copy();  // the caller has it too
  const auto replace = [&](Position position, const c10::IValue& value) {
    if (!is_on_host(value)) return;
    at::Tensor tensor = value.toTensor();
    // The op would broadcast an index and then move it, which decides the layout of its result.
    if (position.item >= 0) tensor = tensor.expand(*shape);
    if (position.item < 0 && tensor.dim() > 0) return;  // which the op refuses
    if (!may_upload(device, tensor, tensor.scalar_type(), true)) return;
    position.put(upload_as(tensor, tensor.scalar_type()), arguments);
    has_uploaded = true;
  };
  for_each_leaf(torch::jit::last(stack, traits.writes.size()), replace);
  return has_uploaded;
}

}  // namespace ridgeline::replay
