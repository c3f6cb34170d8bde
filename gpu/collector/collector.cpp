// The library that the CUDA driver loads into a job, through CUDA_INJECTION64_PATH. It records for
// a while, then detaches CUPTI. No exception leaves it, and a failure is only a warning.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "base/environment.h"
#include "collector/cupti.h"
#include "collector/spool.h"
#include "decode/timeline/call_kind.h"

namespace ridgeline::collector {
namespace {

constexpr size_t kBufferBytes = size_t{4} << 20;
constexpr int kMaxBuffers = 32;
constexpr uint64_t kMaxEvents = 400'000;
constexpr uint32_t kMaxCallIds = 1024;
constexpr auto kFlushPeriod = std::chrono::milliseconds(500);
constexpr auto kRecordedKinds = {kDevice,     kConcurrentKernel, kMemcpy,
                                 kPeerMemcpy, kMemset,           kMarker};

uint64_t now_ns() {
  return static_cast<uint64_t>(
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
}

template <typename Work>
bool or_warn(Work work) noexcept {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ridgeline: not recording process %d: %s.\n", getpid(), error.what());
    return false;
  }
}

class Collector {
 public:
  /// Never destroyed: CUPTI's thread may call back while the process exits.
  static Collector& instance() {
    static auto* const collector = new Collector;
    return *collector;
  }

  void start() {
    const int status = cupti_.subscribe(&subscriber_, on_call, nullptr);
    if (status == Cupti::kOtherSubscriber)
      throw std::runtime_error("another profiler has CUPTI. Run without it");
    if (status == Cupti::kDriverTooOld)
      throw std::runtime_error(
          "libcupti is newer than the driver. Set RIDGELINE_CUPTI to an older one");
    if (status != 0)
      throw std::runtime_error("CUPTI refused, with error " + std::to_string(status));
    spool_.emplace(environment("RIDGELINE_SPOOL"), start_ns_);
    cupti_.register_buffers(lend_buffer, take_buffer);
    for (const ActivityKind kind : kRecordedKinds) {
      if (cupti_.enable(kind) != 0 && kind == kConcurrentKernel)
        throw std::runtime_error("CUPTI cannot trace kernels here");
    }
    record_calls(true);
    std::atexit([] { instance().finish(); });
    std::thread([this] { flush_until_window_ends(); }).detach();
  }

  bool attach_nvtx(void* get_export_table) const {
    return cupti_.initialize_nvtx != nullptr && cupti_.initialize_nvtx(get_export_table) == 0;
  }

 private:
  /// A library makes some twenty calls for each kernel. Recording only those that a replay needs is
  /// what makes this cheaper than torch.profiler.
  void record_calls(bool on) const {
    if (cupti_.enable_driver_call == nullptr || cupti_.enable_runtime_call == nullptr) {
      for (const ActivityKind kind : {kRuntimeCall, kDriverCall})
        on ? cupti_.enable(kind) : cupti_.disable(kind);
      return;
    }
    for (uint32_t id = 1; id < kMaxCallIds; ++id) {
      for (const bool is_driver : {true, false}) {
        const std::string name(cupti_.call_name(is_driver, id));
        if (classify_call(name) == CallKind::kOther && !begins_capture(name) && !ends_capture(name))
          continue;
        (is_driver ? cupti_.enable_driver_call : cupti_.enable_runtime_call)(id, on ? 1 : 0);
      }
    }
  }

  void flush_until_window_ends() {
    const auto window_ns =
        static_cast<uint64_t>(std::strtod(environment("RIDGELINE_SECONDS").c_str(), nullptr) * 1e9);
    for (bool is_open = true; is_open;) {
      std::this_thread::sleep_for(kFlushPeriod);
      const std::scoped_lock control(control_mutex_);
      if (finished_) return;
      cupti_.flush(0);
      const std::scoped_lock lock(spool_mutex_);
      const Seen& seen = decoder_.seen();
      is_open = !failed_ && seen.events < kMaxEvents &&
                (seen.first_kernel_ns == 0 || now_ns() < seen.first_kernel_ns + window_ns);
    }
    close_window();
  }

  void close_window() {
    {
      const std::scoped_lock control(control_mutex_);
      if (finished_) return;
      record_calls(false);
      for (const ActivityKind kind : kRecordedKinds) cupti_.disable(kind);
    }
    std::this_thread::sleep_for(kFlushPeriod);  // for kernels that were queued
    if (!finish()) return;
    // CUPTI slows launches for as long as it is attached, and may be detached only from a call's
    // exit.
    const std::scoped_lock control(control_mutex_);
    for (const uint32_t domain : {Cupti::kDriverDomain, Cupti::kRuntimeDomain})
      cupti_.enable_domain(1, subscriber_, domain);
  }

  bool finish() {
    if (getpid() != process_)
      return false;  // a forked child has no CUPTI thread, and not this file
    const std::scoped_lock control(control_mutex_);
    if (std::exchange(finished_, true)) return false;
    cupti_.flush(1);
    const std::scoped_lock lock(spool_mutex_);
    is_closed_ = true;
    return or_warn([&] { spool_->write_facts(decoder_.seen(), true); });
  }

  static void on_call(void* /*user*/, uint32_t /*domain*/, uint32_t /*id*/, const void* data) {
    constexpr uint32_t kExit = 1;
    if (*static_cast<const uint32_t*>(data) == kExit && !instance().detached_.exchange(true))
      instance().cupti_.finalize();
  }

  static void lend_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
    // Given none, CUPTI drops records, and counts them.
    *buffer = instance().buffers_out_ < kMaxBuffers
                  ? static_cast<uint8_t*>(std::malloc(kBufferBytes))
                  : nullptr;
    if (*buffer != nullptr) ++instance().buffers_out_;
    *size = *buffer == nullptr ? 0 : kBufferBytes;
    *max_records = 0;
  }

  static void take_buffer(void* context, uint32_t stream, uint8_t* buffer, size_t /*size*/,
                          size_t used) {
    Collector& self = instance();
    const std::scoped_lock lock(self.spool_mutex_);
    if (!self.failed_ && !self.is_closed_)
      self.failed_ = !or_warn([&] { self.write(context, stream, buffer, used); });
    std::free(buffer);
    --self.buffers_out_;
  }

  void write(void* context, uint32_t stream, uint8_t* buffer, size_t used) {
    std::string text;
    constexpr int kEndOfBuffer = 12;  // CUPTI_ERROR_MAX_LIMIT_REACHED
    int status = 0;
    for (void* record = nullptr; (status = cupti_.next_record(buffer, used, &record)) == 0;)
      decoder_.decode(record, text);
    if (status != kEndOfBuffer)
      ++decoder_.seen().dropped;  // a forced flush can leave a record unfinished
    size_t dropped = 0;
    if (cupti_.dropped_records(context, stream, &dropped) == 0) decoder_.seen().dropped += dropped;
    spool_->append(text);
    spool_->write_facts(decoder_.seen(), false);
  }

  const Cupti cupti_ = Cupti::load();
  const pid_t process_ = getpid();
  const uint64_t start_ns_ = now_ns();
  void* subscriber_ = nullptr;
  std::atomic<int> buffers_out_ = 0;
  std::atomic<bool> detached_ = false;

  std::mutex control_mutex_;  // orders flushes; taken before the other
  bool finished_ = false;

  std::mutex spool_mutex_;
  RecordDecoder decoder_{
      start_ns_, [this](bool is_driver, uint32_t id) { return cupti_.call_name(is_driver, id); }};
  std::optional<Spool> spool_;
  bool failed_ = false;
  bool is_closed_ = false;
};

/// CUPTI takes one subscriber. In a PyTorch job that is PyTorch's profiler, which also sees shapes.
bool is_ours_to_record() {
  const bool torch_records = !environment("RIDGELINE_TORCH_HOOKED").empty() &&
                             dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  return !environment("RIDGELINE_SPOOL").empty() && !torch_records;
}

}  // namespace
}  // namespace ridgeline::collector

// NOLINTBEGIN(readability-identifier-naming): the driver and NVTX look for these names
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  using namespace ridgeline::collector;
  static const bool started = is_ours_to_record() && or_warn([] { Collector::instance().start(); });
  static_cast<void>(started);
  return 1;
}

extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(void* get_export_table) {
  using namespace ridgeline::collector;
  try {
    return is_ours_to_record() && Collector::instance().attach_nvtx(get_export_table) ? 1 : 0;
  } catch (const std::exception&) {
    return 0;  // InitializeInjection says why
  }
}
// NOLINTEND(readability-identifier-naming)
