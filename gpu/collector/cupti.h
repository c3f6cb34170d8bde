#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace ridgeline::collector {

/// The few functions of CUPTI that the collector calls, found at run time. Each returns 0 for
/// success.
struct Cupti {
  /// Reuses a copy that the process has loaded, since two would collide. Throws std::runtime_error.
  static Cupti load();

  using Callback = void (*)(void* user, uint32_t domain, uint32_t id, const void* data);
  using BufferRequest = void (*)(uint8_t** buffer, size_t* size, size_t* max_records);
  using BufferReturn = void (*)(void* context, uint32_t stream, uint8_t* buffer, size_t size,
                                size_t used);
  static constexpr uint32_t kDriverDomain = 1;
  static constexpr uint32_t kRuntimeDomain = 2;
  static constexpr int kDriverTooOld = 15;
  static constexpr int kOtherSubscriber = 39;

  int (*subscribe)(void** subscriber, Callback callback, void* user);
  int (*enable_domain)(uint32_t enable, void* subscriber, uint32_t domain);
  int (*callback_name)(uint32_t domain, uint32_t id, const char** name);
  int (*register_buffers)(BufferRequest request, BufferReturn give_back);
  int (*enable)(uint32_t kind);
  int (*disable)(uint32_t kind);
  int (*next_record)(uint8_t* buffer, size_t used, void** record);
  int (*dropped_records)(void* context, uint32_t stream, size_t* dropped);
  int (*flush)(uint32_t forced);
  int (*finalize)();
  int (*initialize_nvtx)(void* get_export_table);
  // Null in older versions, which can record only every call or none.
  int (*enable_driver_call)(uint32_t id, uint8_t enable);
  int (*enable_runtime_call)(uint32_t id, uint8_t enable);

  /// "cudaLaunchKernel", without its version; empty for an unknown id.
  std::string call_name(bool is_driver, uint32_t id) const;
};

}  // namespace ridgeline::collector
