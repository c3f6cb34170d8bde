#include "interception.h"

#include <ATen/ops/_to_copy_native.h>
#include <torch/library.h>

#include "device.h"
#include "operators.h"

namespace ridgeline::replay {
namespace {

constexpr bool kIsKeyShared = kKey == c10::DispatchKey::BackendSelect;

/// Never destroyed, since ops go on during the exit.
torch::Library& new_library(const char* name_space, c10::DispatchKey key = kKey) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

at::Tensor to_copy(const at::Tensor& tensor, std::optional<c10::ScalarType> dtype,
                   std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                   std::optional<bool> pins, bool non_blocking,
                   std::optional<c10::MemoryFormat> format) {
  if (tensor.is_cpu() && device && device->type() == backend::kType && !pins.value_or(false) &&
      layout.value_or(c10::kStrided) == c10::kStrided &&
      format.value_or(c10::MemoryFormat::Preserve) == c10::MemoryFormat::Preserve) {
    const c10::Device target(backend::kType,
                             device->has_index() ? device->index() : backend::current_index());
    if (auto moved =
            intercept_move(target, tensor, dtype.value_or(tensor.scalar_type()), !non_blocking))
      return *std::move(moved);
  }
  return at::native::_to_copy(tensor, dtype, layout, device, pins, non_blocking, format);
}

}  // namespace

void join_dispatcher() {
  const auto interceptor = [] { return torch::CppFunction::makeFromBoxedFunction<&intercept>(); };
  if (!kIsKeyShared) new_library("_").fallback(interceptor());
  torch::Library& aten = new_library("aten");
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !is_aten(*op) || op->hasKernelForDispatchKey(kKey)) continue;
    if (kIsKeyShared && !is_transparent(*op)) aten.impl(c10::toString(name).c_str(), interceptor());
    if (!kIsKeyShared && is_transparent(*op))
      aten.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
  }
  // PyTorch has one kernel for all devices, so this replaces none.
  if (backend::kType == c10::kCUDA)
    new_library("aten", c10::DispatchKey::CUDA).impl("_to_copy", TORCH_FN(to_copy));
}

void set_thread_intercepted(bool is_intercepted) {
  if (!kIsKeyShared) c10::impl::tls_set_dispatch_key_included(kKey, is_intercepted);
}

bool is_thread_intercepted() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return (keys.included_ - keys.excluded_).has(kKey);
}

void run_below(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard unseen(kOwnKeys);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), &stack);
}

}  // namespace ridgeline::replay
