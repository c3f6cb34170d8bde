#include "autograd.h"

#include <torch/version.h>

#if defined(RIDGELINE_WITHOUT_PLANS) || (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 7)

void ridgeline::replay::watch_backward_passes(BackwardListener& /*listener*/) {}

#else

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <span>

#include "allocations.h"
#include "diversions.h"
#include "interpreter.h"

namespace ridgeline::replay {
namespace {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;

using NodePointer = decltype(autograd::Edge::function);

/// Each node lists what it has saved by `compiled_args`, which is how compiled autograd tells its
/// graphs apart. Dynamo's guards would add the layouts, so they are added here.
class GraphReader {
 public:
  explicit GraphReader(c10::Device device) : device_(device) {}

  std::optional<BackwardGraph> read(const autograd::edge_list& roots,
                                    const autograd::variable_list& gradients, bool keeps_graph) {
    append(graph_.words, keeps_graph, roots.size());
    add_edges(roots);
    for (const at::Tensor& gradient : gradients) {
      add_tensor(gradient);
      // Such ops as `select_scatter` lay their result out as their operand's whole storage.
      if (is_readable_ && gradient.defined())
        append(graph_.words, gradient.storage_offset(), gradient.storage().nbytes());
    }
    for (size_t index = 0; index < nodes_.size() && is_readable_; ++index) add_node(*nodes_[index]);
    if (!is_readable_ || !saved_.hooks.empty() || !saved_.lifted_ivalue_args.args.empty())
      return std::nullopt;
    for (const compiled::SizeInput& size : saved_.all_size_inputs) append(graph_.words, size.value);
    return std::move(graph_);
  }

  std::vector<const NodePointer*> take_nodes() { return std::move(nodes_); }

 private:
  static bool has_hooks(autograd::Node& node) {
    return !node.pre_hooks().empty() || !node.post_hooks().empty() ||
           !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
           node.tensor_post_acc_grad_hooks();
  }

  /// These only call operators, as their saved values and their gradients' layouts decide.
  static bool is_pytorchs(autograd::Node& node) {
    if (has_hooks(node)) return false;
    if (typeid(node) == typeid(autograd::CopySlices)) {
      const auto& inner = static_cast<autograd::CopySlices&>(node).fn;
      return inner && is_pytorchs(*inner);
    }
    return std::string_view(typeid(node).name()).starts_with("N5torch8autograd9generated") ||
           typeid(node) == typeid(autograd::CopyBackwards) ||
           typeid(node) == typeid(autograd::AccumulateGrad);
  }

  /// To an operator, so that its values on the host steer nothing: a dropout's seed, or indices.
  static bool is_only_handed_on(const autograd::Node& node, const at::Tensor& tensor) {
    const std::string name = node.name();
    if (name.find("EfficientAttention") != kNowhere) return true;
    return (name == "IndexBackward0" || name.starts_with("IndexPut")) && tensor.is_cpu() &&
           is_plain(tensor) && tensor.scalar_type() == c10::kLong && tensor.dim() > 0;
  }

  void add_edges(const autograd::edge_list& edges) {
    for (const autograd::Edge& edge : edges) {
      const auto [known, is_new] = node_numbers_.emplace(edge.function.get(), nodes_.size() + 1);
      if (is_new && edge.is_valid()) nodes_.push_back(&edge.function);
      append(graph_.words, edge.is_valid() ? known->second : 0, edge.input_nr);
    }
  }

  void add_node(const NodePointer& node) {
    is_readable_ = is_pytorchs(*node);
    if (!is_readable_) return;
    const std::type_info& type = typeid(*node.get());
    append(graph_.words, reinterpret_cast<uintptr_t>(&type), node->num_inputs(),
           node->num_outputs());
    for (uint32_t index = 0; index < node->num_inputs(); ++index)
      add_gradient_form(node->input_metadata(index));
    add_edges(node->next_edges());
    if (type == typeid(autograd::AccumulateGrad))
      add_leaf(static_cast<autograd::AccumulateGrad&>(*node).variable);
    else
      add_saved(node);
  }

  void add_gradient_form(const auto& form) {
    append(graph_.words, form.was_default_constructed());
    if (form.was_default_constructed()) return;
    is_readable_ &= form.stream() == c10::Stream(c10::Stream::DEFAULT, device_) &&
                    form.layout() == c10::kStrided && !form.is_tensor_subclass();
    const c10::SymIntArrayRef shape = form.shape_as_dim_vector();
    append(graph_.words, form.dtype().toScalarType(), shape.size());
    for (const c10::SymInt& size : shape) append(graph_.words, size.expect_int());
    if constexpr (requires { form.grad_dtype(); })
      append(graph_.words, form.grad_dtype().value_or(c10::ScalarType::Undefined));
  }

  void add_leaf(const at::Tensor& leaf) {
    is_readable_ &= leaf.defined() && leaf.is_leaf() && leaf.requires_grad() && is_plain(leaf);
    if (!is_readable_) return;
    append_layout(graph_.words, leaf);
    add_tensor(leaf.grad());
    graph_.leaves.push_back(leaf);
  }

  void add_saved(const NodePointer& node) {
    const size_t tensors_before = saved_.tensor_args.inputs.size();
    compiled::NodeCall call(0, node);
    compiled::CompiledNodeArgs arguments(saved_, call);
    node->compiled_args(arguments);
    const compiled::CacheKey key = arguments.key();
    append_bytes(graph_.words, key.key, key.key_size);
    // Nodes run from the newest to the oldest, which decides the order of each sum.
    append(graph_.words, (*nodes_.front())->sequence_nr() - node->sequence_nr());
    for (const at::Tensor& tensor : std::span(saved_.tensor_args.inputs).subspan(tensors_before)) {
      if (tensor.device() != device_ && is_only_handed_on(*node, tensor))
        add_input(tensor);
      else
        add_tensor(tensor);
    }
  }

  void add_tensor(const at::Tensor& tensor) {
    append(graph_.words, tensor.defined());
    if (!tensor.defined()) return;
    is_readable_ &= is_plain(tensor);
    if (!is_readable_) return;
    const bool is_wrapped = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    append(graph_.words, tensor.device() == device_, is_wrapped);
    if (tensor.device() == device_ && !is_wrapped) {
      is_readable_ &= tensor.numel() == 0 || is_allocators(tensor.storage());
      add_input(tensor);
    } else if (tensor.is_cpu() && tensor.dim() == 0) {
      append_bytes(graph_.words, address_of(tensor), tensor.itemsize());
    } else {
      is_readable_ = false;
    }
  }

  void add_input(const at::Tensor& tensor) {
    const auto [known, is_new] =
        input_numbers_.emplace(tensor.storage().unsafeGetStorageImpl(), graph_.inputs.size());
    if (is_new) graph_.inputs.emplace_back(tensor.storage(), address_of(tensor));
    append_layout(graph_.words, tensor);
    append(graph_.words, known->second, address_of(tensor) - graph_.inputs[known->second].second);
  }

  static constexpr size_t kNowhere = std::string::npos;

  c10::Device device_;
  BackwardGraph graph_;
  bool is_readable_ = true;
  std::vector<const NodePointer*> nodes_;  // into the edges, which last as long as the call
  ska::flat_hash_map<const autograd::Node*, size_t> node_numbers_;
  ska::flat_hash_map<const c10::StorageImpl*, size_t> input_numbers_;
  compiled::AutogradCompilerCall saved_{compiled::SizeInput::STATIC};
};

class EngineCall final : public BackwardCall {
 public:
  EngineCall(const autograd::edge_list& roots, const autograd::variable_list& gradients,
             bool keeps_graph, c10::function_ref<void()> run)
      : roots_(roots), gradients_(gradients), keeps_graph_(keeps_graph), run_(run) {}

  std::optional<BackwardGraph> read(c10::Device device) override {
    if (autograd::AnomalyMode::is_enabled() || autograd::ForwardADLevel::try_get_by_idx(0))
      return std::nullopt;
    const GilHold gil;  // a saved tensor's hooks are Python's
    try {
      GraphReader reader(device);
      std::optional<BackwardGraph> graph = reader.read(roots_, gradients_, keeps_graph_);
      nodes_ = reader.take_nodes();
      return graph;
    } catch (const std::exception&) {
      return std::nullopt;  // if that is the job's fault, autograd will say so
    }
  }

  void release() override {
    if (keeps_graph_) return;
    const GilHold gil;  // once, and not for each tensor that has a Python object
    for (const NodePointer* node : nodes_) (*node)->release_variables();
  }

  void run() override { run_(); }

 private:
  const autograd::edge_list& roots_;
  const autograd::variable_list& gradients_;
  bool keeps_graph_;
  c10::function_ref<void()> run_;
  std::vector<const NodePointer*> nodes_;
};

BackwardListener* backward_listener = nullptr;

using Edges = const autograd::edge_list&;
using Gradients = const autograd::variable_list&;

/// Later releases add options, each of which is off in an ordinary pass.
template <typename... Options>
autograd::variable_list execute(autograd::Engine* autograd_engine, Edges roots, Gradients gradients,
                                bool keeps_graph, bool creates_graph, bool accumulates,
                                Edges outputs, Options... options) {
  autograd::variable_list results;
  const auto run = [&] {
    results = autograd_engine->Engine::execute(roots, gradients, keeps_graph, creates_graph,
                                               accumulates, outputs, options...);
  };
  if (creates_graph || !accumulates || !outputs.empty() || (options || ...)) {
    run();
  } else {
    EngineCall call(roots, gradients, keeps_graph, run);
    backward_listener->on_backward(call);
  }
  return results;
}

template <typename... Options>
void* stand_in_for(autograd::variable_list (autograd::Engine::* /*method*/)(Edges, Gradients, bool,
                                                                            bool, bool, Edges,
                                                                            Options...)) {
  return reinterpret_cast<void*>(&execute<Options...>);
}

}  // namespace

void watch_backward_passes(BackwardListener& listener) {
  backward_listener = &listener;
  replace_import("libtorch_python", "_ZN5torch8autograd6Engine7executeE",
                 stand_in_for(&autograd::Engine::execute));
}

}  // namespace ridgeline::replay

#endif
