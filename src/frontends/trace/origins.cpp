#include "frontends/trace/origins.h"

#include "profile/lookup.h"

namespace ridgeline {

const Origin& Origins::of(uint32_t host_event) const {
  const uint32_t frame = user_frame_of(timeline_, host_event);
  if (frame == kNone) return kUnknownOrigin;
  const auto [origin, is_new] = by_frame_.try_emplace(timeline_.host[frame].name);
  if (is_new) origin->second = origin_of_frame(timeline_.name_of(frame));
  return origin->second;
}

}  // namespace ridgeline
