#include "program.h"

#include <algorithm>

namespace ridgeline::replay {
namespace {

/// Null unless every result in the buffer lies in one storage, just as was promised.
const c10::Storage* storage_as_promised(const Signature& signature, size_t buffer,
                                        const torch::jit::Stack& returns) {
  const c10::Storage* storage = nullptr;
  for (const Signature::Result& result : signature.results) {
    if (result.buffer != buffer) continue;
    const at::Tensor& tensor = result.position.in(returns).toTensor();
    if (!result.layout.describes(tensor) || offset_bytes_of(tensor) != result.offset_bytes ||
        std::cmp_not_equal(tensor.storage().nbytes(), signature.buffers[buffer].bytes) ||
        (storage != nullptr && !storage->is_alias_of(tensor.storage())))
      return nullptr;
    storage = &tensor.storage();
  }
  return storage;
}

void copy_results(const Signature& signature, size_t buffer, const torch::jit::Stack& returns,
                  const c10::Storage& to) {
  for (const Signature::Result& result : signature.results) {
    if (result.buffer != buffer) continue;
    const at::Tensor& tensor = result.position.in(returns).toTensor();
    TORCH_CHECK(tensor.sizes().equals(result.layout.sizes),
                "cuda-graphs: ", signature.op.schema().name(),
                " changed the size of its result. Run without it.");
    result.layout.over(to, result.offset_bytes).copy_(tensor);
  }
}

}  // namespace

void Range::cover(const Range& other) {
  *this = bytes() == 0 ? other : Range{std::min(begin, other.begin), std::max(end, other.end)};
}

Program::Program(std::vector<Step> steps, c10::Device device)
    : steps_(std::move(steps)), device_(device) {
  for (size_t index = 0; index < steps_.size(); ++index) {
    const auto& [signature, links, first_made_slot] = steps_[index];
    launches_ += signature->launches;
    uses_.resize(first_made_slot);
    for (size_t operand = 0; operand < links.size(); ++operand) {
      const auto& [slot, offset_bytes] = links[operand];
      if (slot == Link::kEmpty) continue;
      const Layout& layout = signature->operands[operand].layout;
      const Range range{offset_bytes, offset_bytes + layout.span_bytes()};
      Use& use = uses_[slot];
      use.touched.cover(range);
      use.last_step = index;
      if (!signature->operands[operand].is_written) continue;
      use.has_gaps |= layout.data_bytes() != range.bytes() ||
                      (use.written.bytes() > 0 && !use.written.touches(range));
      use.written.cover(range);
    }
    for (const Allocation& buffer : signature->buffers) {
      const Range whole{0, buffer.bytes};
      uses_.push_back({.touched = whole, .written = whole, .is_made = true, .last_step = index});
    }
  }
}

bool Program::has_draws() const {
  return std::ranges::any_of(steps_, [](const Step& step) { return step.signature->draws > 0; });
}

void Program::run(std::span<char* const> bases, Results results) const {
  const ThreadModeGuard mode;
  Memory memory(uses_.size());
  for (size_t slot = 0; slot < uses_.size(); ++slot) {
    const Use& use = uses_[slot];
    if (bases[slot] != nullptr)
      memory[slot] =
          borrowed_storage(bases[slot] + use.origin(), use.touched.end - use.origin(), device_);
  }
  for (size_t index = 0; index < steps_.size(); ++index) {
    const int64_t loans = AllocationWatch::open_loans();
    run_step(steps_[index], results, memory);
    TORCH_CHECK(AllocationWatch::open_loans() == loans, "an op kept the memory of its result");
    for (size_t slot = 0; slot < uses_.size(); ++slot) {
      if (uses_[slot].last_step == index) memory[slot] = {};
    }
  }
}

void Program::run_step(const Step& step, Results results, Memory& memory) const {
  const Signature& signature = *step.signature;
  std::vector<at::Tensor> operands;
  for (size_t index = 0; index < step.links.size(); ++index) {
    const auto& [slot, offset_bytes] = step.links[index];
    const Layout& layout = signature.operands[index].layout;
    operands.push_back(slot == Link::kEmpty
                           ? layout.over(new_storage(0), 0)
                           : layout.over(memory[slot], offset_bytes - uses_[slot].origin()));
  }
  torch::jit::Stack returns;
  {
    AllocationWatch allocations;
    for (size_t buffer = 0; buffer < signature.buffers.size(); ++buffer) {
      const c10::Storage& promised = memory[step.first_made_slot + buffer];
      if (promised && results == Results::kWrittenInPlace)
        allocations.lend(signature.buffers[buffer], address_of(promised), device_);
    }
    returns = signature.run(std::move(operands));
  }
  deliver(step, returns, memory);
}

void Program::deliver(const Step& step, const torch::jit::Stack& returns, Memory& memory) const {
  const Signature& signature = *step.signature;
  for (size_t buffer = 0; buffer < signature.buffers.size(); ++buffer) {
    c10::Storage& promised = memory[step.first_made_slot + buffer];
    const int64_t bytes = signature.buffers[buffer].bytes;
    const c10::Storage* made = storage_as_promised(signature, buffer, returns);
    if (made != nullptr && promised && address_of(*made) == address_of(promised)) continue;
    for (const Signature::Result& result : signature.results) {
      const at::Tensor& tensor = result.position.in(returns).toTensor();
      TORCH_CHECK(result.buffer != buffer || !AllocationWatch::is_loan(tensor.storage()),
                  "an op took the memory of one result for another");
    }
    if (made == nullptr) {
      if (!promised) promised = new_storage(bytes);
      copy_results(signature, buffer, returns, promised);
    } else if (promised) {
      Layout::of_bytes(bytes).over(promised, 0).copy_(Layout::of_bytes(bytes).over(*made, 0));
    } else {
      promised = *made;
    }
  }
}

}  // namespace ridgeline::replay
