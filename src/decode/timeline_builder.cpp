#include "decode/timeline_builder.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/io/limits.h"
#include "base/text.h"
#include "base/units.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

StringId intern(Timeline& timeline, std::string_view name) {
  std::string text(name);
  if (repair_utf8(text)) timeline.defects.add(Defect::kGarbageInName);
  return timeline.names.intern(text);
}

}  // namespace

size_t memory_limit_bytes(const ReadSettings& settings) {
  if (settings.memory_limit_bytes > 0) return settings.memory_limit_bytes;
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(getpagesize()) / 2;
}

void check_size(const Timeline& timeline, size_t limit_bytes) {
  if (std::max(timeline.threads.size(), timeline.streams.size()) > kMaxThreadsOrStreams) {
    throw Error(fmt::format("it has more than {} threads or streams. Give one process's trace.",
                            format_count(kMaxThreadsOrStreams)));
  }
  const size_t bytes = timeline.host.bytes() + timeline.gpu.bytes() + timeline.names.bytes() +
                       timeline.inputs.bytes() + timeline.waits.size() * sizeof(RecordedWait) +
                       timeline.samples.size() * sizeof(PowerSample) +
                       timeline.allocations.size() * sizeof(Allocation) +
                       timeline.exchanges.size() * sizeof(ExchangeNote) +
                       timeline.counters.size() * sizeof(Counters) +
                       timeline.log.size() * sizeof(LoggedSample);
  if (bytes <= limit_bytes && timeline.host.size() < kNone / 2) return;
  throw Error(
      fmt::format("its events need more than the limit of {} of memory. Record fewer steps, or "
                  "raise --max-memory.",
                  format_bytes(static_cast<double>(limit_bytes))));
}

bool TimelineBuilder::admits(Span span) {
  check_size(timeline, limit_bytes_);
  const bool is_usable = span.start_ns >= -kLatestTimeNs && span.start_ns <= span.end_ns &&
                         span.end_ns <= kLatestTimeNs;
  if (!is_usable) timeline.defects.add(Defect::kUnusableTime);
  return is_usable;
}

GpuEvent* TimelineBuilder::add_gpu(std::string_view name, GpuKind kind, Span span, int64_t device,
                                   int64_t stream) {
  if (!admits(span)) return nullptr;
  const auto [number, is_new] = streams_.try_emplace({device, stream}, streams_.size());
  if (is_new) timeline.streams.push_back({device, stream});
  GpuEvent event{span};
  event.name = intern(timeline, name);
  event.stream = number->second;
  event.kind = kind;
  timeline.gpu.push_back(event);
  return timeline.gpu.end() - 1;
}

void TimelineBuilder::add_frame_around(HostEvent event, std::string_view name) {
  if (!admits(event)) return;
  timeline.host.push_back({{event.start_ns, event.end_ns}});
  HostEvent& frame = timeline.host.end()[-1];
  frame.name = intern(timeline, name);
  frame.thread = event.thread;
  frame.kind = HostKind::kFrame;
}

HostEvent* TimelineBuilder::add_host(std::string_view name, HostKind kind, Span span,
                                     int64_t thread) {
  if (!admits(span)) return nullptr;
  HostEvent event{span};
  event.name = intern(timeline, name);
  event.thread = threads_.try_emplace(thread, threads_.size()).first->second;
  event.kind = kind;
  timeline.threads.resize(threads_.size());
  timeline.host.push_back(event);
  return timeline.host.end() - 1;
}

}  // namespace ridgeline
