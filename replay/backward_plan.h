// The work of one backward pass, as autograd dispatched it, apart from where its tensors lie.
//
// Each storage is a value. The graph's inputs are the first values, and the pass makes the rest.
#pragma once

#include <variant>

#include "autograd.h"
#include "stretch.h"

namespace ridgeline::replay {

struct BackwardPlan {
  /// In bytes from a value's address.
  struct Place {
    size_t value;
    int64_t offset_bytes;
  };

  struct Tensor {
    Place place;
    Layout layout;
  };

  /// A stretch, with the base of each slot that is no temporary.
  struct Owed {
    Tape::Node* end;
    std::vector<std::optional<Place>> bases;
  };

  /// An op that is run as it was called, with a blank among its arguments for each operand.
  struct Eager {
    c10::OperatorHandle op;
    ThreadMode mode;
    torch::jit::Stack arguments;
    std::vector<std::pair<Position, Tensor>> operands;
    std::vector<std::pair<Position, Tensor>> results;  // those in new storages
  };

  /// Of indices that a node has saved on the host, or of a constant number.
  struct Upload {
    std::variant<Tensor, at::Tensor> from;
    c10::ScalarType dtype;
    size_t value;
  };

  using Work = std::variant<Owed, Eager, Upload>;

  struct Part {
    Work work;
    std::vector<std::pair<size_t, int64_t>> allocations;  // before it: a value, and its bytes
    std::vector<size_t> last_uses;
  };

  /// Does the work of the stretch that ends at this node of the tape.
  using Launch = c10::function_ref<void(Tape::Node& end, std::vector<Slot> slots)>;
  using Uploader = c10::function_ref<at::Tensor(const at::Tensor& tensor, c10::ScalarType dtype)>;

  size_t values = 0;
  std::vector<size_t> unused_inputs;
  std::vector<Part> parts;
  uint64_t eager_ops = 0;
  /// By the leaf's number: those that get a new gradient, and those whose gradient is added to.
  std::vector<std::pair<size_t, Tensor>> new_gradients;
  std::vector<size_t> summed_gradients;

  /// For a graph with the very words of the one that was recorded.
  void run(BackwardGraph graph, Launch launch, Uploader uploader) const;
};

}  // namespace ridgeline::replay
