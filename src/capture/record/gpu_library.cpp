#include "capture/record/gpu_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "base/io/scratch.h"
#include "capture/record/nvml.h"
#include "ridgeline/error.h"

namespace ridgeline {

GpuLibrary::GpuLibrary(std::span<const embedded::File> carried) {
  const Nvml has_driver;
  if (carried.empty())
    throw Error("this build has no CUDA kernels. Build again where nvcc is on the PATH.");
  const Scratch scratch;
  handle_ = dlopen(scratch.unpack(carried[0], "lib").c_str(), RTLD_NOW);
  if (handle_ != nullptr) return;
  const char* reason = dlerror();  // NOLINT(concurrency-mt-unsafe): no other thread runs
  throw Error(fmt::format(
      "cannot load the kernels: {}. Set TMPDIR to a folder that allows programs.", reason));
}

RidgelineProbeSink GpuLibrary::sink_into(Received& received) {
  return {&received,
          [](void* into, const char* key, double value) {
            static_cast<Received*>(into)->numbers[key] = value;
          },
          [](void* into, const char* key, const char* value) {
            static_cast<Received*>(into)->texts[key] = value;
          }};
}

void* GpuLibrary::find(const char* name) const { return dlsym(handle_, name); }

}  // namespace ridgeline
