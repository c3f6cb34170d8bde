#include "backward_plan.h"

#include "interception.h"
#include "tripwires.h"

namespace ridgeline::replay {
namespace {

using Values = std::vector<std::pair<c10::Storage, char*>>;

char* address_at(const BackwardPlan::Place& place, const Values& values) {
  return values[place.value].second + place.offset_bytes;
}

at::Tensor tensor_at(const BackwardPlan::Tensor& tensor, const Values& values) {
  const c10::Storage& storage = values[tensor.place.value].first;
  return tensor.layout.over(storage, address_at(tensor.place, values) - address_of(storage));
}

at::Tensor source_of(const BackwardPlan::Upload& upload, const Values& values) {
  const auto* saved = std::get_if<BackwardPlan::Tensor>(&upload.from);
  return saved != nullptr ? tensor_at(*saved, values) : std::get<at::Tensor>(upload.from);
}

std::vector<Slot> slots_of(const BackwardPlan::Owed& owed, const Values& values) {
  std::vector<Slot> slots;
  slots.reserve(owed.bases.size());
  for (const auto& base : owed.bases)
    slots.push_back(base ? Slot{values[base->value].first, address_at(*base, values)} : Slot{});
  return slots;
}

void run_eagerly(const BackwardPlan::Eager& eager, Values& values) {
  torch::jit::Stack stack;
  append_copies(eager.arguments, stack);
  for (const auto& [position, operand] : eager.operands)
    position.put(tensor_at(operand, values), stack.data());
  const OwnWork own;
  const ThreadModeGuard outer_mode;
  eager.mode.enter();
  eager.op.callBoxed(stack);
  for (const auto& [position, promised] : eager.results) {
    const at::Tensor& result = position.in(stack).toTensor();
    TORCH_CHECK(
        promised.layout.describes(result) && offset_bytes_of(result) == promised.place.offset_bytes,
        "cuda-graphs: ", eager.op.schema().name(),
        " changed the layout of its result. Run without it.");
    values[promised.place.value] = {result.storage(), address_of(result.storage())};
  }
}

}  // namespace

void BackwardPlan::run(BackwardGraph graph, Launch launch, Uploader uploader) const {
  Values storages = std::move(graph.inputs);
  storages.resize(values);
  for (const size_t value : unused_inputs) storages[value] = {};
  for (const Part& part : parts) {
    for (const auto& [value, bytes] : part.allocations) {
      const c10::Storage storage(c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
                                 &backend::allocator(), /*resizable=*/true);
      storages[value] = {storage, address_of(storage)};
    }
    if (const auto* owed = std::get_if<Owed>(&part.work)) {
      launch(*owed->end, slots_of(*owed, storages));
    } else if (const auto* upload = std::get_if<Upload>(&part.work)) {
      const at::Tensor uploaded = uploader(source_of(*upload, storages), upload->dtype);
      storages[upload->value] = {uploaded.storage(), address_of(uploaded)};
    } else {
      run_eagerly(std::get<Eager>(part.work), storages);
    }
    for (const size_t value : part.last_uses) storages[value] = {};
  }
  for (const auto& [leaf, gradient] : new_gradients)
    graph.leaves[leaf].mutable_grad() = tensor_at(gradient, storages);
  for (const size_t leaf : summed_gradients)
    graph.leaves[leaf].grad().unsafeGetTensorImpl()->bump_version();
}

}  // namespace ridgeline::replay
