#include "collector/records.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/demangle.h"
#include "base/io/json_writer.h"

namespace ridgeline::collector {

class RecordDecoder::Record {
 public:
  explicit Record(const void* bytes) : bytes_(static_cast<const char*>(bytes)) {}

  template <typename T>
  T at(size_t offset) const {
    T value;
    std::memcpy(&value, bytes_ + offset, sizeof(T));
    return value;
  }
  uint32_t u32(size_t offset) const { return at<uint32_t>(offset); }
  uint64_t u64(size_t offset) const { return at<uint64_t>(offset); }
  std::string text(size_t offset) const {
    const char* pointer = at<const char*>(offset);
    return pointer == nullptr ? "" : pointer;
  }

 private:
  const char* bytes_;
};

struct RecordDecoder::Event {
  std::string_view category;
  std::string_view quoted_name;
  uint32_t process;
  uint32_t thread;
  uint64_t start_ns;
  uint64_t end_ns;
  std::string arguments;
};

namespace {

constexpr size_t kMaxOpenRanges = 100'000;

uint32_t process_id() { return static_cast<uint32_t>(getpid()); }

std::string_view memory_name(uint8_t kind) {
  return kind == 1                ? "Pageable"
         : kind == 2              ? "Pinned"
         : kind == 5 || kind == 7 ? "Managed"
                                  : "Device";
}

std::string_view direction_name(uint8_t kind) {
  return kind == 1 || kind == 3   ? "HtoD"
         : kind == 2 || kind == 4 ? "DtoH"
         : kind == 9              ? "HtoH"
         : kind == 10             ? "PtoP"
                                  : "DtoD";
}

}  // namespace

void RecordDecoder::decode(const void* bytes, std::string& text) {
  const Record record(bytes);
  switch (record.u32(0)) {
    case kConcurrentKernel: return decode_kernel(record, text);
    case kMemcpy:
    case kPeerMemcpy:
    case kMemset: return decode_copy(record, text);
    case kDriverCall:
    case kRuntimeCall: return decode_call(record, text);
    case kMarker: return decode_marker(record, text);
    case kDevice: return decode_device(record, text);
    default: return;
  }
}

void RecordDecoder::write(const Event& event, std::string& text) {
  // CUPTI leaves the times zero when it had no room on the device, or the work never finished.
  if (event.start_ns == 0 || event.end_ns < event.start_ns) {
    ++seen_.dropped;
    return;
  }
  ++seen_.events;
  const auto microseconds = [](uint64_t from_ns, uint64_t to_ns) {
    return static_cast<double>(static_cast<int64_t>(to_ns - from_ns)) / 1e3;
  };
  text += fmt::format(
      R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}}}},)"
      "\n",
      event.category, event.quoted_name, event.process, event.thread,
      microseconds(base_ns_, event.start_ns), microseconds(event.start_ns, event.end_ns),
      event.arguments);
}

void RecordDecoder::decode_kernel(const Record& record, std::string& text) {
  const auto [name, is_new] = kernel_names_.try_emplace(record.text(104));
  if (is_new) name->second = json_quoted(demangled(name->first));
  const uint32_t device = record.u32(40);
  std::string arguments = fmt::format(
      R"("correlation":{},"grid":[{},{},{}],"block":[{},{},{}],"registers per thread":{},"shared memory":{})",
      record.u32(92), record.u32(52), record.u32(56), record.u32(60), record.u32(64),
      record.u32(68), record.u32(72), record.at<uint16_t>(6), record.u32(76) + record.u32(80));
  if (const uint32_t graph = record.u32(156)) {
    arguments += fmt::format(R"(,"graph id":{},"graph node id":{})", graph, record.u64(144));
  }
  write({"kernel", name->second, device, record.u32(48), record.u64(16), record.u64(24), arguments},
        text);
  if (seen_.first_kernel_ns == 0) seen_.first_kernel_ns = record.u64(16);
  if (seen_.uuid.empty()) seen_.uuid = uuids_[device];
  seen_.last_kernel_ns = std::max(seen_.last_kernel_ns, record.u64(24));
}

void RecordDecoder::decode_copy(const Record& record, std::string& text) {
  const bool is_memset = record.u32(0) == kMemset;
  const std::string name =
      is_memset
          ? R"x("Memset (Device)")x"
          : fmt::format(R"x("Memcpy {} ({} -> {})")x", direction_name(record.at<uint8_t>(4)),
                        memory_name(record.at<uint8_t>(5)), memory_name(record.at<uint8_t>(6)));
  // A copy between GPUs names both of them, and their contexts, before its correlation id.
  const uint32_t correlation = record.u32(record.u32(0) == kPeerMemcpy ? 60 : 44);
  write({is_memset ? "gpu_memset" : "gpu_memcpy", name, record.u32(32), record.u32(40),
         record.u64(16), record.u64(24),
         fmt::format(R"("correlation":{},"bytes":{})", correlation, record.u64(8))},
        text);
}

void RecordDecoder::decode_call(const Record& record, std::string& text) {
  const bool is_driver = record.u32(0) == kDriverCall;
  write({is_driver ? "cuda_driver" : "cuda_runtime",
         json_quoted(call_name_(is_driver, record.u32(4))), process_id(), record.u32(28),
         record.u64(8), record.u64(16), fmt::format(R"("correlation":{})", record.u32(32))},
        text);
}

void RecordDecoder::decode_marker(const Record& record, std::string& text) {
  constexpr uint32_t kStart = 2;
  constexpr uint32_t kEnd = 4;
  const uint32_t flags = record.u32(4);
  if ((flags & (kStart | kEnd)) == 0) return;
  const Edge edge{record.u64(8), record.text(40), record.u32(28)};
  const auto other = half_ranges_.find(record.u32(16));
  if (other == half_ranges_.end()) {
    half_ranges_.size() < kMaxOpenRanges ? void(half_ranges_[record.u32(16)] = edge)
                                         : void(++seen_.dropped);
    return;
  }
  const Edge& start = (flags & kStart) != 0 ? edge : other->second;
  const Edge& end = (flags & kStart) != 0 ? other->second : edge;
  write({"user_annotation", json_quoted(start.name), process_id(), start.thread, start.time_ns,
         end.time_ns, ""},
        text);
  half_ranges_.erase(other);
}

void RecordDecoder::decode_device(const Record& record, std::string& text) {
  const uint32_t id = record.u32(112);
  uuids_[id].clear();
  for (const uint8_t byte : record.at<std::array<uint8_t, 16>>(120))
    uuids_[id] += fmt::format("{:02x}", byte);
  text += fmt::format(
      R"({{"ph":"M","name":"ridgeline_device","pid":{0},"args":{{"id":{0},"name":{1},"numSms":{2},"totalGlobalMem":{3}}}}},)"
      "\n",
      id, json_quoted(record.text(136)), record.u32(44), record.u64(16));
}

}  // namespace ridgeline::collector
