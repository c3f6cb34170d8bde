#include "modes.h"

#include <ATen/Context.h>
#include <c10/core/DefaultDtype.h>

#include "device.h"
#include "interception.h"
#include "layout.h"

// Their header brings in every operator, which would double the time to compile.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API void set_autocast_dtype(DeviceType device_type, ScalarType dtype);
}  // namespace at::autocast

namespace ridgeline::replay {
namespace {

/// PyTorch's flags are taken as bytes, which covers those of any release. The precisions lie
/// elsewhere, and cannot be read if the job has mixed the two ways to set them.
std::optional<std::string> describe_settings() {
  const at::Context& context = at::globalContext();
  std::string description(reinterpret_cast<const char*>(&context), sizeof context);
  try {
    return description + c10::str(c10::get_default_dtype().name(), context.allowTF32CuBLAS(),
                                  context.allowTF32CuDNN());
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace

ThreadMode ThreadMode::now() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return {keys.included_, keys.excluded_, at::autocast::get_autocast_dtype(backend::kType),
          c10::GradMode::is_enabled()};
}

void ThreadMode::enter() const {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys.included_ = included;
  keys.excluded_ = excluded;
  c10::impl::_force_tls_local_dispatch_key_set(keys);
  at::autocast::set_autocast_dtype(backend::kType, autocast_dtype);
  c10::GradMode::set_enabled(has_grad);
}

void ThreadMode::describe(Words& words) const {
  append(words, bits_of(included), bits_of(excluded), autocast_dtype, has_grad);
}

bool ThreadMode::is_ordinary() {
  constexpr c10::DispatchKeySet kOrdinary = c10::default_included_set | kOwnKeys;
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (bits_of(included) & ~bits_of(kOrdinary)) == 0 && !at::NoTF32Guard::should_disable_tf32();
}

uint64_t Settings::number() {
  if (has_changed_) {
    has_changed_ = false;
    number_ = ++changes_;
    if (const std::optional<std::string> description = describe_settings())
      number_ = numbers_.try_emplace(*description, number_).first->second;
  }
  return number_;
}

}  // namespace ridgeline::replay
