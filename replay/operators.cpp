#include "operators.h"

#include <algorithm>
#include <string_view>

#include "bounds.h"

namespace ridgeline::replay {
namespace {

constexpr std::string_view kAten = "aten::";

bool is_named(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names) {
  const std::string_view name = std::string_view(op.schema().name()).substr(kAten.size());
  return std::ranges::find(names, name) != names.end();
}

bool is_declared_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

/// The schemas of batch normalisation, RReLU and the RNNs do not own up to what they update.
bool is_written(const c10::Argument& argument) {
  return is_declared_written(argument) || argument.name().starts_with("running_") ||
         argument.name() == "noise" || argument.name() == "dropout_state" ||
         argument.name() == "reserve";
}

bool is_composite(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  const auto has_kernel = [&](c10::DispatchKey key) { return op.hasKernelForDispatchKey(key); };
  return has_kernel(CompositeImplicitAutograd) &&
         std::ranges::none_of(std::array{CPU, CUDA, CompositeExplicitAutograd}, has_kernel);
}

bool is_view(const c10::OperatorHandle& op) {
  const auto& arguments = op.schema().arguments();
  return !op.schema().returns().empty() && !arguments.empty() &&
         arguments[0].alias_info() != nullptr && std::ranges::none_of(arguments, is_written);
}

/// These read a whole storage or a place in it, keep state of their own, or change their operand's
/// storage only for some operands. No run of them would show that.
bool hides_what_it_does(const c10::OperatorHandle& op) {
  return is_named(op, {"as_strided_copy", "as_strided_scatter", "diagonal_scatter",
                       "select_scatter", "slice_scatter", "_reshape_alias_copy", "copy", "resize",
                       "resize_as", "set", "resize_", "resize_as_", "_resize_output_", "set_",
                       "_cudnn_init_dropout_state", "_cudnn_ctc_loss", "_print", "_assert_async"});
}

}  // namespace

bool is_aten(const c10::OperatorHandle& op) { return op.schema().name().starts_with(kAten); }

bool is_transparent(const c10::OperatorHandle& op) {
  if (is_composite(op) || is_view(op)) return true;
  return op.schema().overload_name().find("out") == std::string::npos &&
         is_named(op,
                  {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty",
                   "new_empty_strided", "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes",
                   "as_strided_", "squeeze_", "unsqueeze_", "t_", "transpose_", "detach_",
                   "is_same_size", "_has_same_storage_numel", "_fused_sdp_choice"});
}

bool is_dropout_seed(const c10::Argument& argument) {
  return argument.name() == "philox_seed" || argument.name() == "philox_offset";
}

Traits Traits::of(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  Traits traits;
  traits.has_static_results =
      !op.hasTag(at::Tag::dynamic_output_shape) && !op.hasTag(at::Tag::data_dependent_output);
  traits.may_be_owed = traits.has_static_results && !hides_what_it_does(op);
  // Indexing has that tag for the sake of masks, which a Call refuses.
  if (schema.name() == "aten::index") traits.may_be_owed = true;
  const std::string name = c10::toString(op.operator_name());
  traits.moves = name == "aten::_to_copy";
  if (name == "aten::copy_") traits.host_operands = HostOperands::kSource;
  if (name == "aten::index.Tensor" || name == "aten::index_put" || name == "aten::index_put_" ||
      name == "aten::_index_put_impl_")
    traits.host_operands = HostOperands::kIndicesAndNumber;
  if (is_named(op, {"_cudnn_rnn", "_cudnn_rnn_backward"})) traits.launches = kRnnLaunches;
  traits.is_random = op.hasTag(at::Tag::nondeterministic_seeded);
  for (const c10::Argument& argument : schema.arguments())
    traits.writes.push_back(is_written(argument));
  if (schema.name().find("efficient_attention") != std::string::npos)
    traits.dropout_argument = schema.argumentIndexWithName("dropout_p");
  return traits;
}

}  // namespace ridgeline::replay
