// Stands in for libcupti: hands the collector records that are laid out by hand, as CUPTI 13's are.

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/environment.h"

namespace {

using Record = std::array<uint8_t, 216>;
constexpr uint32_t kLaunchId = 505;
constexpr uint32_t kChatterId = 15;

struct State {
  std::mutex mutex;
  std::vector<Record> pending;
  std::set<uint32_t> kinds;
  std::set<uint32_t> calls;
  void (*request)(uint8_t**, size_t*, size_t*) = nullptr;
  void (*give_back)(void*, uint32_t, uint8_t*, size_t, size_t) = nullptr;
  void (*callback)(void*, uint32_t, uint32_t, const void*) = nullptr;
  std::atomic<bool> calls_back = false;
  bool is_finalized = false;
  size_t dropped = 0;
};
State& state = *new State;

template <typename T>
void put(Record& record, size_t offset, T value) {
  std::memcpy(record.data() + offset, &value, sizeof(T));
}

Record timed(uint32_t kind, size_t start_offset, uint64_t start_ns, uint64_t duration_ns) {
  Record record{};
  put(record, 0, kind);
  put(record, start_offset, start_ns);
  put(record, start_offset + 8, start_ns + duration_ns);
  return record;
}

void add_call(uint32_t id, uint64_t time_ns, uint32_t correlation) {
  Record call = timed(5, 8, time_ns, 5000);
  put(call, 4, id);
  put(call, 32, correlation);
  if (state.calls.contains(id)) state.pending.push_back(call);
}

void add_kernel(const char* name, uint64_t start_ns, uint32_t correlation) {
  Record kernel = timed(10, 16, start_ns, start_ns == 0 ? 0 : 900'000);
  put(kernel, 48, 7U);
  put(kernel, 52, std::array<uint32_t, 6>{4, 2, 1, 128, 1, 1});
  put(kernel, 92, correlation);
  put(kernel, 104, name);
  state.pending.push_back(kernel);
}

void add_marker(uint32_t flags, uint64_t time_ns, uint32_t id, const char* name) {
  Record marker = timed(12, 8, time_ns, 0);
  put(marker, 4, flags);
  put(marker, 16, id);
  put(marker, 40, name);
  state.pending.push_back(marker);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

/// One step of the job: two kernels in an NVTX range, and a copy. Returns whether CUPTI is
/// attached.
bool fake_step(uint64_t now_ns, uint32_t step) {
  if (const std::scoped_lock lock(state.mutex); state.kinds.contains(10)) {
    add_marker(4, now_ns + 30'000, step, nullptr);  // records come in any order
    add_marker(2, now_ns, step, "a \"range\"");
    add_call(kChatterId, now_ns + 1000, 0);
    add_call(kLaunchId, now_ns + 10'000, 3 * step + 1);
    add_call(kLaunchId, now_ns + 20'000, 3 * step + 2);
    add_kernel("_Z6smoothPf", now_ns + 20'000, 3 * step + 1);
    add_kernel("heat", now_ns + 921'000, 3 * step + 2);
    Record copy = timed(1, 16, now_ns + 1'822'000, 1000);
    put(copy, 4, std::array<uint8_t, 3>{1, 1, 3});
    put(copy, 40, 7U);
    put(copy, 44, 3 * step + 2);
    state.pending.push_back(copy);
    if (step == 5) add_kernel("lost", 0, 0);
    if (step == 6) state.dropped = 2;
  }
  const uint32_t at_exit = 1;
  if (state.calls_back && !state.is_finalized) state.callback(nullptr, 2, kLaunchId, &at_exit);
  return !state.is_finalized;
}

int cuptiSubscribe(void** /*subscriber*/, decltype(State::callback) callback, void* /*user*/) {
  state.callback = callback;
  return ridgeline::environment("FAKE_OTHER_PROFILER").empty() ? 0 : 39;
}
int cuptiEnableDomain(uint32_t enable, void* /*subscriber*/, uint32_t /*domain*/) {
  state.calls_back = enable != 0;
  return 0;
}
int cuptiFinalize() {
  state.is_finalized = true;
  return 0;
}
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char** name) {
  *name = id == kLaunchId ? "__cudaLaunchKernel_v13000" : "cudaFuncGetAttributes_v3020";
  return domain == 2 && (id == kLaunchId || id == kChatterId) ? 0 : 1;
}
int cuptiActivityRegisterCallbacks(decltype(State::request) request,
                                   decltype(State::give_back) give_back) {
  state.request = request;
  state.give_back = give_back;
  return 0;
}
int cuptiActivityEnable(uint32_t kind) {
  state.kinds.insert(kind);
  if (kind != 8) return 0;
  Record device = timed(8, 16, 0, 0);
  put(device, 44, 132U);
  put(device, 136, static_cast<const char*>("NVIDIA H100 80GB HBM3"));
  state.pending.push_back(device);
  return 0;
}
int cuptiActivityDisable(uint32_t kind) {
  const std::scoped_lock lock(state.mutex);
  state.kinds.erase(kind);
  return 0;
}
int cuptiActivityEnableDriverApi(uint32_t /*id*/, uint8_t /*enable*/) { return 0; }
int cuptiActivityEnableRuntimeApi(uint32_t id, uint8_t enable) {
  if (enable != 0) state.calls.insert(id);
  return 0;
}
int cuptiActivityFlushAll(uint32_t /*forced*/) {
  const std::scoped_lock lock(state.mutex);
  uint8_t* buffer = nullptr;
  size_t size = 0;
  size_t max_records = 0;
  if (state.pending.empty()) return 0;
  state.request(&buffer, &size, &max_records);
  const size_t used = std::min(size / sizeof(Record), state.pending.size()) * sizeof(Record);
  std::memcpy(buffer, state.pending.data(), used);
  state.pending.clear();
  state.give_back(nullptr, 0, buffer, size, used);
  return 0;
}
int cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, uint8_t** record) {
  *record = *record == nullptr ? buffer : *record + sizeof(Record);
  return *record < buffer + used ? 0 : 12;
}
int cuptiActivityGetNumDroppedRecords(void* /*context*/, uint32_t /*stream*/, size_t* dropped) {
  *dropped = std::exchange(state.dropped, 0);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
