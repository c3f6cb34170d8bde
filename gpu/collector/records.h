#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>

namespace ridgeline::collector {

/// CUPTI's numbers for the kinds of activity that are recorded.
enum ActivityKind : uint32_t {
  kMemcpy = 1,
  kMemset = 2,
  kDriverCall = 4,
  kRuntimeCall = 5,
  kDevice = 8,
  kConcurrentKernel = 10,
  kMarker = 12,
  kPeerMemcpy = 22,
};

/// What the records have shown so far, beyond their events.
struct Seen {
  uint64_t events = 0;
  uint64_t dropped = 0;
  uint64_t first_kernel_ns = 0;
  uint64_t last_kernel_ns = 0;
  std::string uuid;  // of the GPU that ran the first kernel
};

/// Turns CUPTI's activity records into lines of a trace in torch.profiler's format.
///
/// Every CUPTI from 12.0 to 13.2 writes its own version of each record, but only ever adds to its
/// end. So fields are read at fixed offsets, and no CUDA header is needed.
class RecordDecoder {
 public:
  using CallName = std::function<std::string(bool is_driver, uint32_t callback_id)>;

  RecordDecoder(uint64_t base_ns, CallName call_name)
      : base_ns_(base_ns), call_name_(std::move(call_name)) {}

  /// Appends the record's event, with a comma and a newline, if it makes one.
  void decode(const void* record, std::string& text);
  Seen& seen() { return seen_; }

 private:
  class Record;
  struct Event;
  void decode_kernel(const Record& record, std::string& text);
  void decode_copy(const Record& record, std::string& text);
  void decode_call(const Record& record, std::string& text);
  void decode_marker(const Record& record, std::string& text);
  void decode_device(const Record& record, std::string& text);
  void write(const Event& event, std::string& text);

  struct Edge {
    uint64_t time_ns = 0;
    std::string name;
    uint32_t thread = 0;
  };

  uint64_t base_ns_;
  CallName call_name_;
  Seen seen_;
  std::unordered_map<std::string, std::string> kernel_names_;  // mangled to quoted
  std::unordered_map<uint32_t, std::string> uuids_;
  std::unordered_map<uint32_t, Edge> half_ranges_;  // either edge may come first
};

}  // namespace ridgeline::collector
