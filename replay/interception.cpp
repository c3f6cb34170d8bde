#include "interception.h"

#include <torch/library.h>

#include "operators.h"

namespace ridgeline::replay {
namespace {

constexpr bool kIsKeyShared = kKey == c10::DispatchKey::BackendSelect;

/// Never destroyed, since ops go on during the exit.
torch::Library& new_library(const char* name_space) {
  return *new torch::Library(torch::Library::IMPL, name_space, kKey, __FILE__, __LINE__);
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
