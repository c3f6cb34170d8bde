// Makes a plan from a pass that autograd runs. It keeps no tensor alive, so the pass runs as ever.
#pragma once

#include <atomic>

#include "backward_plan.h"

namespace ridgeline::replay {

class BackwardRecorder {
 public:
  BackwardRecorder(const BackwardGraph& graph, c10::Device device);

  /// Just before it is settled.
  void note(const Stretch& stretch);
  /// Runs the op by `run`, which leaves its results on the stack.
  void note(const c10::OperatorHandle& op, const Traits& traits, const torch::jit::Stack& stack,
            c10::function_ref<void()> run);
  void note_upload(const at::Tensor& from, const at::Tensor& uploaded);
  /// The pass has done something that no plan can. On any thread.
  void spoil() { is_spoilt_ = true; }

  std::optional<BackwardPlan> finish();

 private:
  struct Value {
    /// It keeps the storage's address from being given to another, but not its memory.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const char* address;
    std::optional<size_t> last_part;
  };

  struct Leaf {
    at::Tensor tensor;
    at::Tensor gradient;  // before the pass
    int64_t gradient_version = 0;
  };

  bool is_known(const c10::Storage& storage) const;
  void add_value(const c10::Storage& storage, const char* address);
  void add_allocation(const c10::Storage& storage);
  BackwardPlan::Place use(const c10::Storage& storage, const char* address);
  BackwardPlan::Tensor use(const at::Tensor& tensor);
  void note_arguments(BackwardPlan::Eager& eager, c10::ArrayRef<c10::IValue> arguments);
  void note_results(BackwardPlan::Eager& eager, c10::ArrayRef<c10::IValue> returns);
  void add_part(BackwardPlan::Work work);

  c10::Device device_;
  BackwardPlan plan_;
  std::vector<Value> values_;
  ska::flat_hash_map<const c10::StorageImpl*, size_t> value_numbers_;
  std::vector<std::pair<size_t, int64_t>> allocations_;  // for the next part
  std::vector<Leaf> leaves_;
  AllocationWatch watch_;
  std::atomic<bool> is_spoilt_ = false;
};

}  // namespace ridgeline::replay
