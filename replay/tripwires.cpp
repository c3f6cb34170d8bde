#include "tripwires.h"

#include <ATen/core/TensorBase.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <initializer_list>

#include "device.h"
#include "diversions.h"
#include "turn.h"

namespace ridgeline::replay {
namespace {

TripwireListener* tripwire_listener = nullptr;
thread_local uint64_t barriers_met = 0;
std::atomic<bool> has_stream_waited = false;
std::atomic<uint64_t> outside_calls_made = 1;
thread_local uint64_t outside_calls_at_wait = 0;

void at_launch(const uintptr_t* /*arguments*/) {
  if (!OwnWork::is_under_way()) tripwire_listener->before_outside_work();
}

/// cudaMemcpyAsync(to, from, bytes, kind, stream)
void at_copy(const uintptr_t* arguments) {
  constexpr int kDeviceToDevice = 3;
  (static_cast<int>(arguments[3]) == kDeviceToDevice ? at_launch : at_barrier)(arguments);
}

void at_stream_sync(const uintptr_t* arguments) {
  at_barrier(arguments);
  if (arguments[0] == 0 && !Turn::is_taken()) note_wait();
}

void at_stream_wait(const uintptr_t* arguments) {
  at_barrier(arguments);
  has_stream_waited = true;
}

void at_setting(const uintptr_t* /*arguments*/) { tripwire_listener->before_settings_change(); }

void at_export(const uintptr_t* arguments) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto& tensor = *reinterpret_cast<const at::TensorBase*>(arguments[0]);
  if (tensor.has_storage()) tripwire_listener->before_export(tensor.storage());
}

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

/// "LaunchKernel" for cudaLaunchKernel and cuLaunchKernel. Empty if it is no function of CUDA's.
std::string_view cuda_verb(std::string_view symbol) {
  for (const std::string_view prefix : {"cuda", "cu"}) {
    if (symbol.starts_with(prefix) && symbol.size() > prefix.size() &&
        std::isupper(symbol[prefix.size()]) != 0)
      return symbol.substr(prefix.size());
  }
  return {};
}

/// These neither queue work nor wait for a stream. An event has had its settling when it was
/// recorded, and the memory of owed ops is held, so it is never what is freed.
bool is_harmless(std::string_view verb) {
  return starts_with_any(verb, {"Get",
                                "Peek",
                                "SetDevice",
                                "DeviceGet",
                                "DeviceCan",
                                "DevicePrimaryCtxGet",
                                "CtxGet",
                                "DriverGet",
                                "RuntimeGet",
                                "PointerGet",
                                "MemGet",
                                "StreamGet",
                                "StreamIsCapturing",
                                "StreamCreate",
                                "ThreadExchange",
                                "Func",
                                "Occupancy",
                                "TensorMap",
                                "Malloc",
                                "Free",
                                "HostAlloc",
                                "EventCreate",
                                "EventDestroy",
                                "EventQuery",
                                "EventSynchronize",
                                "EventElapsedTime"});
}

/// NVIDIA's libraries act only when called, and the wire is at that call.
bool is_nvidias(std::string_view library) {
  return starts_with_any(
      library, {"libcuda.", "libcudart", "libcublas", "libcudnn", "libcufft", "libcufile",
                "libcupti", "libcurand", "libcusolver", "libcusparse", "libnccl", "libnvidia",
                "libnvrtc", "libnvshmem"});
}

Handler handler_for_cuda(std::string_view library, std::string_view verb) {
  if (is_harmless(verb)) return nullptr;
  // The allocator records events under its lock, where settling cannot be done. The job's own
  // events pass through this library too, so cuda_device.cpp catches those a level higher.
  if (library.starts_with("libc10_cuda") && verb.starts_with("EventRecord")) return nullptr;
  if (verb == "MemcpyAsync") return at_copy;
  if (verb == "StreamSynchronize") return at_stream_sync;
  if (verb.starts_with("StreamWait")) return at_stream_wait;
  return starts_with_any(verb, {"LaunchKernel", "LaunchCooperativeKernel", "MemsetAsync"})
             ? at_launch
             : at_barrier;
}

/// Such as at::Context::setAllowTF32CuBLAS, whose mangled name has a length before "set".
bool is_setter(std::string_view symbol) {
  constexpr std::string_view kContext = "_ZN2at7Context";
  if (!symbol.starts_with(kContext)) return symbol.starts_with("_ZN3c1017set_default_dtype");
  return symbol.substr(symbol.find_first_not_of("0123456789", kContext.size())).starts_with("set");
}

Handler handler_for(std::string_view library, std::string_view symbol) {
  if (is_nvidias(library)) return nullptr;
  // A Triton kernel asks this of each tensor. It may have looked up its launch before the wires.
  if (symbol == "cuPointerGetAttribute") return at_launch;
  if (const std::string_view verb = cuda_verb(symbol); !verb.empty())
    return handler_for_cuda(library, verb);
  // Autograd and the allocator ask for the stream all the time, through c10's own library.
  if (symbol.starts_with("_ZN3c104cuda20getCurrentCUDAStream"))
    return library.starts_with("libc10_cuda") ? nullptr : at_launch;
  // These libraries keep plans and buffers between calls, which a graph would outlive.
  if (starts_with_any(symbol, {"cufftSetStream", "cusolverDnSetStream", "cusparseSetStream"}))
    return at_barrier;
  if (starts_with_any(symbol, {"__cudaLaunch", "cublasSetStream", "cudnnSetStream"}))
    return at_launch;
  // A new library has no wires until the next stretch begins. And owed products must keep the
  // precision that they were called with.
  if (symbol == "dlopen" || symbol.starts_with("_ZN2at11NoTF32GuardC")) return at_launch;
  if (is_setter(symbol)) return at_setting;
  if (starts_with_any(symbol, {"_ZN2at8toDLPack", "_ZN2at17toDLPack"})) return at_export;
  return nullptr;
}

}  // namespace

void at_barrier(const uintptr_t* arguments) {
  ++barriers_met;
  if (!Turn::is_taken()) note_outside_call();
  at_launch(arguments);
}

void lay_tripwires(TripwireListener& listener) {
  tripwire_listener = &listener;
  extend_tripwires();
  // Triton and Inductor import none of these, but look them up.
  for (const char* launch :
       {"cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphLaunch"})
    divert_export("libcuda.so.1", launch, at_launch);
  backend::lay_tripwires();
}

void extend_tripwires() { divert_new_imports(handler_for); }

bool have_streams_met() { return has_stream_waited; }

bool is_only_aten_in_flight() { return outside_calls_at_wait == outside_calls_made; }

void note_outside_call() { ++outside_calls_made; }

void note_wait() { outside_calls_at_wait = outside_calls_made; }

BarrierWatch::BarrierWatch() : barriers_before_(barriers_met) {}

bool BarrierWatch::met_barrier() const { return barriers_met != barriers_before_; }

}  // namespace ridgeline::replay
