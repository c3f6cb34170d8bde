#include "decode/timeline/call_kind.h"

#include "base/text.h"

namespace ridgeline {

CallKind classify_call(std::string_view name) {
  if (contains(name, "GraphLaunch")) return CallKind::kGraphLaunch;
  if (contains(name, "Launch") && !contains(name, "HostFunc")) return CallKind::kLaunch;
  if (contains_any(name, {"Memcpy", "Memset"})) return CallKind::kCopy;
  if (contains(name, "StreamSynchronize")) return CallKind::kStreamSync;
  if (contains(name, "EventSynchronize")) return CallKind::kEventSync;
  if (contains(name, "Synchronize")) return CallKind::kDeviceSync;
  if (contains(name, "EventRecord")) return CallKind::kEventRecord;
  if (contains(name, "StreamWaitEvent")) return CallKind::kStreamWait;
  // The stream-ordered allocator is already a pool, and does not block.
  if (contains(name, "Async")) return CallKind::kOther;
  if (contains_any(name, {"Malloc", "MemAlloc", "HostAlloc", "MemCreate", "MemMap"})) {
    return CallKind::kAllocate;
  }
  if (contains_any(name, {"Free", "MemUnmap", "MemRelease"})) return CallKind::kFree;
  return CallKind::kOther;
}

}  // namespace ridgeline
