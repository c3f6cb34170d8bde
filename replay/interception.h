// The engine's place in the dispatcher: below autograd and autocast, and above the kernels.
//
// Where PyTorch leaves the key `Fake` unused, the engine takes it, and is called only on threads
// that include that key. Later releases have no free key. There the engine shares `BackendSelect`,
// which every op on every thread passes. It then sees a factory's parts, and only ATen's ops.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace ridgeline::replay {

#if __has_include(<c10/core/FakeTensorMode.h>) || defined(RIDGELINE_SHARE_KEY)
constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;
#else
constexpr c10::DispatchKey kKey = c10::DispatchKey::Fake;
#endif
/// The key, if it is the engine's alone, and may be included or excluded at will.
constexpr c10::DispatchKeySet kOwnKeys = c10::DispatchKeySet(kKey) - c10::default_included_set;

/// From now on `intercept` gets each op that is not transparent.
void join_dispatcher();
void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack);

/// And this gets each `to` from the host, even those of `torch.tensor`, which excludes the key.
/// Nothing has PyTorch make the copy.
std::optional<at::Tensor> intercept_move(c10::Device device, const at::Tensor& tensor,
                                         c10::ScalarType dtype, bool blocks);

/// Spares this thread the detour, if the key allows that.
void set_thread_intercepted(bool is_intercepted);
bool is_thread_intercepted();

/// Runs the op as if the engine were not there.
void run_below(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);

}  // namespace ridgeline::replay
