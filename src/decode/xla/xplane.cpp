// An XSpace, as JAX and TensorFlow write it to NAME.xplane.pb. It is a protocol buffer of planes,
// one for each device; a plane has lines, one for each stream or thread; and a line has events.
// Names are kept once for each plane, and referred to by number.

#include <unordered_map>

#include "base/io/files.h"
#include "base/text.h"
#include "decode/reader.h"
#include "decode/xla/profile.h"
#include "ridgeline/error.h"

namespace ridgeline::readers::xplane {
namespace {

constexpr int64_t kPsPerNs = 1000;

/// The fields of one message, in turn.
class Message {
 public:
  explicit Message(std::string_view whole) : rest_(whole) {}

  /// False at the end, or where the rest makes no sense. A cut field has what there is of it.
  bool next() {
    if (rest_.empty() || is_damaged) return false;
    const uint64_t tag = varint();
    field = tag >> 3;
    number = 0;
    bytes = {};
    switch (tag & 7) {
      case 0: number = static_cast<int64_t>(varint()); break;
      case 1: take(8); break;
      case 2: take(varint()); return true;
      case 5: take(4); break;
      default: is_damaged = true;
    }
    return !is_damaged;
  }

  uint64_t field = 0;
  int64_t number = 0;
  std::string_view bytes;
  bool is_damaged = false;

 private:
  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_[0]);
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    is_damaged = true;
    return 0;
  }

  void take(uint64_t size) {
    is_damaged |= size > rest_.size();
    bytes = rest_.substr(0, size);
    rest_.remove_prefix(bytes.size());
  }

  std::string_view rest_;
};

// The numbers of the fields, from xplane.proto.
enum SpaceField : uint8_t { kPlane = 1 };
enum PlaneField : uint8_t {
  kPlaneName = 2,
  kLine = 3,
  kEventKind = 4,
  kStatKind = 5,
  kPlaneStat = 6
};
enum LineField : uint8_t { kLineId = 1, kLineName = 2, kLineStartNs = 3, kEvent = 4 };
enum EventField : uint8_t { kKindId = 1, kOffsetPs = 2, kDurationPs = 3, kEventStat = 4 };
enum KindField : uint8_t { kKindName = 2, kKindStat = 5 };
enum StatField : uint8_t { kStatId = 1, kUnsigned = 3, kSigned = 4, kText = 5, kReference = 7 };
enum EntryField : uint8_t { kEntryKey = 1, kEntryValue = 2 };

/// The last field of that number; an empty one if there is none.
Message field_of(std::string_view bytes, uint64_t field) {
  Message found({});
  for (Message message(bytes); message.next();) {
    if (message.field == field) found = message;
  }
  return found;
}

class Plane {
 public:
  explicit Plane(std::string_view bytes) : bytes_(bytes), name_(field_of(bytes, kPlaneName).bytes) {
    for (Message plane(bytes); plane.next();) {
      if (plane.field != kEventKind && plane.field != kStatKind) continue;
      const int64_t id = field_of(plane.bytes, kEntryKey).number;
      const std::string_view kind = field_of(plane.bytes, kEntryValue).bytes;
      if (plane.field == kEventKind) event_kinds_[id] = kind;
      if (plane.field == kStatKind) stat_names_[id] = field_of(kind, kKindName).bytes;
    }
  }

  void add_to(xla::Profile& profile) {
    // Names follow the lines, so a plane that is cut short has events and no names for them.
    if (event_kinds_.empty()) return;
    Device device{.id = xla::gpu_of_plane(name_).value_or(-1)};
    for (Message plane(bytes_); plane.next();) {
      if (plane.field == kLine) add_line(plane.bytes, profile);
      if (plane.field != kPlaneStat) continue;
      const auto [key, value] = stat(plane.bytes);
      const double amount = std::clamp(std::strtod(value.c_str(), nullptr), 0.0, 1e15);
      if (key == "gpu_device_name") repair_utf8(device.name = value);
      if (key == "core_count") device.sms = static_cast<int>(std::min(1e6, amount));
      if (key == "compute_cap_major")
        device.compute_major = static_cast<int>(std::min(1e6, amount));
      if (key == "memory_size") device.memory_bytes = amount;
    }
    if (device.id >= 0) profile.timeline().devices.push_back(device);
  }

 private:
  /// Its name, and its value as text.
  std::pair<std::string_view, std::string> stat(std::string_view bytes) {
    std::pair<std::string_view, std::string> found;
    for (Message stat(bytes); stat.next();) {
      if (stat.field == kStatId) found.first = stat_names_[stat.number];
      if (stat.field == kUnsigned || stat.field == kSigned)
        found.second = std::to_string(stat.number);
      if (stat.field == kText) found.second = stat.bytes;
      if (stat.field == kReference) found.second = stat_names_[stat.number];
    }
    return found;
  }

  void note_stats(std::string_view bytes, uint64_t field, xla::Event& event) {
    for (Message message(bytes); message.next();) {
      if (message.field != field) continue;
      const auto [key, value] = stat(message.bytes);
      event.note(key, value);
    }
  }

  void add_line(std::string_view bytes, xla::Profile& profile) {
    constexpr int64_t kFarNs = INT64_MAX / 4 * 3;
    const int64_t id = field_of(bytes, kLineId).number;
    const std::string_view name = field_of(bytes, kLineName).bytes;
    const int64_t origin_ns = std::clamp(field_of(bytes, kLineStartNs).number, -kFarNs, kFarNs);
    for (Message line(bytes); line.next();) {
      if (line.field != kEvent) continue;
      const std::string_view kind = event_kinds_[field_of(line.bytes, kKindId).number];
      const int64_t start_ns = origin_ns + field_of(line.bytes, kOffsetPs).number / kPsPerNs;
      xla::Event event{field_of(kind, kKindName).bytes,
                       {start_ns, start_ns + field_of(line.bytes, kDurationPs).number / kPsPerNs}};
      note_stats(kind, kKindStat, event);
      note_stats(line.bytes, kEventStat, event);
      profile.add(name_, id, name, event);
    }
  }

  std::string_view bytes_;
  std::string_view name_;
  std::unordered_map<int64_t, std::string_view> event_kinds_;
  std::unordered_map<int64_t, std::string_view> stat_names_;
};

bool recognises(const ReaderInput& input) {
  Message space(input.head);
  if (!space.next() || space.field != kPlane) return false;
  for (Message plane(space.bytes); plane.next() && plane.field <= kPlaneName;) {
    if (plane.field == kPlaneName)
      return plane.bytes.starts_with("/host:") || plane.bytes.starts_with("/device:") ||
             is_one_of(plane.bytes, {"Task Environment", "Host CPUs"});
  }
  return false;
}

std::optional<Timeline> read(const ReaderInput& input) {
  const std::string bytes = read_whole(input.source, memory_limit_bytes(input.settings));
  xla::Profile profile(input.settings);
  Message space(bytes);
  while (space.next()) {
    if (space.field == kPlane) Plane(space.bytes).add_to(profile);
  }
  if (space.is_damaged || input.source.damage()) {
    if (profile.timeline().gpu.empty())
      throw Error("it is an xplane file of JAX or TensorFlow that is cut short. Copy it again.");
    profile.timeline().defects.add(input.source.damage().value_or(Defect::kTruncated));
  }
  return std::move(profile).finish();
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::xplane
