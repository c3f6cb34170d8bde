// What the engine needs from autograd, whose headers change too often to be included elsewhere.
#pragma once

#include <c10/util/FunctionRef.h>

#include "call.h"

namespace torch::autograd {
TORCH_API int get_current_graph_task_id();
}

namespace ridgeline::replay {

/// All that decides which ops a backward pass dispatches, and on what.
struct BackwardGraph {
  /// The nodes, their edges and their order, what they have saved, and each tensor's layout.
  Words words;
  /// The storages that the pass may touch, each with the address of its first tensor.
  std::vector<std::pair<c10::Storage, char*>> inputs;
  std::vector<at::Tensor> leaves;
};

/// A call of `backward` that accumulates into every leaf, and builds no graph of its own.
class BackwardCall {
 public:
  virtual ~BackwardCall() = default;

  /// Nothing unless every node is PyTorch's own, has no hook, and lies on the default stream of
  /// this device. It changes nothing.
  virtual std::optional<BackwardGraph> read(c10::Device device) = 0;
  /// After `read`, frees what the nodes have saved, if running them would.
  virtual void release() = 0;
  virtual void run() = 0;
};

/// Called on any thread.
class BackwardListener {
 public:
  virtual ~BackwardListener() = default;
  /// Must run the call, or do its work.
  virtual void on_backward(BackwardCall& call) = 0;
};

/// Does nothing before PyTorch 2.7, where a node cannot be read without calling its hooks.
void watch_backward_passes(BackwardListener& listener);

/// Whether this thread is running a backward pass.
inline bool is_in_backward() { return torch::autograd::get_current_graph_task_id() != -1; }

}  // namespace ridgeline::replay
