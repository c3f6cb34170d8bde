#pragma once

#include <map>
#include <string_view>

#include "decode/read_settings.h"
#include "decode/timeline/timeline.h"

namespace ridgeline {

/// Fills a timeline from a table's rows. Processes, threads and streams are any numbers that tell
/// them apart.
class TimelineBuilder {
 public:
  explicit TimelineBuilder(const ReadSettings& settings)
      : limit_bytes_(memory_limit_bytes(settings)) {
    timeline.is_pytorch = false;
  }

  /// Null if its times cannot be used. The pointer lasts until the next call.
  GpuEvent* add_gpu(std::string_view name, GpuKind kind, Span span, int64_t device, int64_t stream);
  HostEvent* add_host(std::string_view name, HostKind kind, Span span, int64_t thread);
  /// A Python frame of the same span, on the same thread, inside those added so before.
  void add_frame_around(HostEvent event, std::string_view name);

  Timeline timeline;

 private:
  bool admits(Span span);

  size_t limit_bytes_;
  std::map<std::pair<int64_t, int64_t>, uint16_t> streams_;
  std::map<int64_t, uint16_t> threads_;
};

/// Throws `Error` if a timeline that is being read has outgrown the limits.
void check_size(const Timeline& timeline, size_t limit_bytes);

}  // namespace ridgeline
