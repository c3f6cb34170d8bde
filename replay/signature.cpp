#include "signature.h"

#include <algorithm>

#include "bounds.h"
#include "interception.h"
#include "tripwires.h"

namespace ridgeline::replay {
namespace {

/// Fills a signature from what is there before an op runs, and from what is there after.
class Observation {
 public:
  Observation(const c10::OperatorHandle& op, const Traits& traits, const Call& call,
              c10::ArrayRef<c10::IValue> arguments)
      : traits_(traits), signature_(std::make_unique<Signature>(Signature{op, ThreadMode::now()})) {
    signature_->launches = traits.launches;
    signature_->mode.excluded = signature_->mode.excluded | kOwnKeys;
    torch::jit::Stack& kept = signature_->arguments;
    append_copies(arguments, kept);
    for (const auto& [position, tensor] : call.operands()) {
      signature_->operands.push_back(
          {position, Layout::of(*tensor), traits.writes[position.value]});
      operands_.emplace_back(*tensor, address_of(*tensor));
      position.put({}, kept.data());
    }
    for_each_leaf(kept, [&](Position position, const c10::IValue& value) {
      if (is_defined_tensor(value)) position.put(copy_of_number(value.toTensor()), kept.data());
    });
  }

  std::unique_ptr<Signature> conclude(c10::ArrayRef<c10::IValue> returns,
                                      const AllocationWatch& allocations, c10::Device device) {
    bool is_understood = are_operands_in_place();
    for_each_leaf(returns, [&](Position position, const c10::IValue& value) {
      // With no sync, a number that it returns can only have come from the signature.
      if (is_defined_tensor(value))
        is_understood &= add_return(position, value.toTensor(), allocations, device);
      else
        is_understood &= value.isNone() || value.isTensor() || value.isInt();
    });
    if (!is_understood || !has_effect() || !are_buffers_unshared()) return nullptr;
    append_copies(returns, signature_->returns);
    for (const auto& result : signature_->results)
      result.position.put({}, signature_->returns.data());
    for (const auto& echo : signature_->echoes) echo.position.put({}, signature_->returns.data());
    for_each_leaf(signature_->returns, [&](Position position, const c10::IValue& value) {
      if (is_defined_tensor(value))
        position.put(copy_of_number(value.toTensor()), signature_->returns.data());
    });
    return std::move(signature_);
  }

 private:
  bool are_operands_in_place() const {
    for (size_t index = 0; index < operands_.size(); ++index) {
      const auto& [tensor, address] = operands_[index];
      if (!signature_->operands[index].layout.describes(tensor) || address_of(tensor) != address)
        return false;
    }
    return true;
  }

  bool has_effect() const {
    return !signature_->results.empty() ||
           std::ranges::any_of(signature_->operands, &Signature::Operand::is_written);
  }

  /// An op that also keeps its result, as in a cache, does more than its signature says.
  bool are_buffers_unshared() const {
    for (size_t buffer = 0; buffer < storages_.size(); ++buffer) {
      const auto owners =
          std::ranges::count(signature_->results, buffer, &Signature::Result::buffer);
      if (std::cmp_not_equal(storages_[buffer]->use_count(), owners)) return false;
    }
    return true;
  }

  bool add_return(Position position, const at::Tensor& tensor, const AllocationWatch& allocations,
                  c10::Device device) {
    const c10::Argument& declared = signature_->op.schema().returns()[position.value];
    if (add_echo(position, tensor, declared.alias_info())) return true;
    if (declared.alias_info() != nullptr) return false;
    if (tensor.device() != device) return traits_.dropout_argument && is_dropout_seed(declared);
    if (!is_plain(tensor)) return false;

    const c10::Storage& storage = tensor.storage();
    const auto buffer = static_cast<size_t>(
        std::ranges::find_if(storages_, [&](auto* known) { return known->is_alias_of(storage); }) -
        storages_.begin());
    if (buffer == storages_.size()) {
      const auto bytes = static_cast<int64_t>(storage.nbytes());
      const auto allocation = bytes == 0 ? Allocation{} : allocations.find(address_of(storage));
      if (!allocation || allocation->bytes != bytes || bytes > kLargestOpBytes) return false;
      storages_.push_back(&storage);
      signature_->buffers.push_back(*allocation);
    }
    signature_->results.push_back({position, Layout::of(tensor), buffer, offset_bytes_of(tensor)});
    return true;
  }

  /// An RNN hands back its flat weights, though its schema does not say so.
  bool add_echo(Position position, const at::Tensor& tensor, const c10::AliasInfo* alias) {
    const auto& arguments = signature_->op.schema().arguments();
    for (size_t index = 0; index < operands_.size(); ++index) {
      const c10::Argument& argument = arguments[signature_->operands[index].position.value];
      const c10::AliasInfo* own = argument.alias_info();
      const bool may_be_it =
          alias != nullptr ? own != nullptr && *own == *alias : argument.name() == "weight_buf";
      if (!may_be_it || !operands_[index].first.is_same(tensor)) continue;
      signature_->echoes.push_back({position, index});
      return true;
    }
    return false;
  }

  const Traits& traits_;
  std::unique_ptr<Signature> signature_;
  std::vector<std::pair<at::Tensor, const char*>> operands_;  // and the address that each had
  std::vector<const c10::Storage*> storages_;                 // by buffer
};

}  // namespace

std::unique_ptr<Signature> Signature::observe(const c10::OperatorHandle& op, const Traits& traits,
                                              const Call& call, const Device& device,
                                              const torch::jit::Stack& stack,
                                              c10::function_ref<void()> run) {
  Observation observation(op, traits, call,
                          torch::jit::last(stack, op.schema().arguments().size()));
  const std::optional<RandomState> before = device.random_state();
  const BarrierWatch barriers;
  const AllocationWatch allocations;
  run();
  if (barriers.met_barrier() || (traits.is_random && !before)) return nullptr;
  std::unique_ptr<Signature> signature = observation.conclude(
      torch::jit::last(stack, op.schema().returns().size()), allocations, device.id());
  if (signature && before) signature->draws = device.random_state()->offset - before->offset;
  // Then the draws were another thread's, or else the op does not own up to them.
  if (signature && signature->draws != 0 && !traits.is_random) return nullptr;
  return signature;
}

void Signature::answer(const Call& call, std::span<const c10::Storage> storages,
                       torch::jit::Stack& stack) const {
  c10::SmallVector<at::Tensor, 2> echoed;
  for (const Echo& echo : echoes) echoed.push_back(*call.operands()[echo.operand].tensor);
  torch::jit::drop(stack, arguments.size());
  append_copies(returns, stack);
  c10::IValue* values = stack.data() + stack.size() - returns.size();
  for (size_t index = 0; index < echoes.size(); ++index)
    echoes[index].position.put(std::move(echoed[index]), values);
  for (const Result& result : results)
    result.position.put(result.layout.over(storages[result.buffer], result.offset_bytes), values);
}

torch::jit::Stack Signature::run(std::vector<at::Tensor> tensors) const {
  torch::jit::Stack stack;
  append_copies(arguments, stack);
  for (size_t index = 0; index < operands.size(); ++index)
    operands[index].position.put(std::move(tensors[index]), stack.data());
  mode.enter();
  op.callBoxed(stack);
  return stack;
}

Signatures::Entry& Signatures::count(const Words& words) {
  auto found = entries_.find(words);
  if (found == entries_.end()) {
    if (words_ - words_kept_ > kMaxSignatureWords / 2) drop_unlearnt();
    found = entries_.try_emplace(words).first;
    words_ += words.size();
  }
  ++found->second.calls;
  return found->second;
}

bool Signatures::is_full() const { return words_kept_ > kMaxSignatureWords / 2; }

void Signatures::drop_unlearnt() {
  std::erase_if(entries_, [&](const auto& entry) {
    if (!entry.second.signature) words_ -= entry.first.size();
    return !entry.second.signature;
  });
  words_kept_ = words_;
}

}  // namespace ridgeline::replay
