#include "collector/cupti.h"

#include <dlfcn.h>

#include <stdexcept>
#include <vector>

#include "base/environment.h"
#include "base/text.h"

namespace ridgeline::collector {
namespace {

void* open_library() {
  const std::vector<std::string> names{"libcupti.so.13", "libcupti.so.12"};
  for (const std::string& name : names) {
    if (void* loaded = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) return loaded;
  }
  std::vector<std::string> paths{environment("RIDGELINE_CUPTI")};
  for (const std::string& name : names) {
    paths.push_back(name);
    for (const std::string& toolkit : {environment("CUDA_HOME"), std::string("/usr/local/cuda")}) {
      if (toolkit.empty()) continue;
      for (const char* folder : {"/extras/CUPTI/lib64/", "/lib64/"})
        paths.push_back(toolkit + folder + name);
    }
  }
  for (const std::string& path : paths) {
    if (void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW)) return library;
  }
  throw std::runtime_error("libcupti 12 or 13 was not found. Set RIDGELINE_CUPTI to its path");
}

template <typename Function>
void bind(void* library, const char* name, Function& function, bool required = true) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr && required)
    throw std::runtime_error(std::string("libcupti has no ") + name);
}

}  // namespace

Cupti Cupti::load() {
  void* library = open_library();
  Cupti cupti{};
  bind(library, "cuptiSubscribe", cupti.subscribe);
  bind(library, "cuptiEnableDomain", cupti.enable_domain);
  bind(library, "cuptiGetCallbackName", cupti.callback_name);
  bind(library, "cuptiActivityRegisterCallbacks", cupti.register_buffers);
  bind(library, "cuptiActivityEnable", cupti.enable);
  bind(library, "cuptiActivityDisable", cupti.disable);
  bind(library, "cuptiActivityGetNextRecord", cupti.next_record);
  bind(library, "cuptiActivityGetNumDroppedRecords", cupti.dropped_records);
  bind(library, "cuptiActivityFlushAll", cupti.flush);
  bind(library, "cuptiFinalize", cupti.finalize);
  bind(library, "cuptiNvtxInitialize2", cupti.initialize_nvtx, false);
  bind(library, "cuptiActivityEnableDriverApi", cupti.enable_driver_call, false);
  bind(library, "cuptiActivityEnableRuntimeApi", cupti.enable_runtime_call, false);
  return cupti;
}

std::string Cupti::call_name(bool is_driver, uint32_t id) const {
  const char* full = nullptr;
  if (callback_name(is_driver ? kDriverDomain : kRuntimeDomain, id, &full) != 0 || full == nullptr)
    return "";
  // CUDA 13 launches through __cudaLaunchKernel_v13000.
  const std::string_view name = without_prefix(full, "__");
  return std::string(name.substr(0, name.find('_')));
}

}  // namespace ridgeline::collector
