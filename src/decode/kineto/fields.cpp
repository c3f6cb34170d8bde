#include "decode/kineto/fields.h"

#include <algorithm>
#include <span>

#include "base/text.h"

namespace ridgeline::kineto {
namespace {

constexpr size_t kMaxJoints = 4096;
constexpr int kMaxAlternatives = 32;

struct Key {
  std::string_view text;
  std::string_view Fields::*field;
};

constexpr auto kMembers = std::to_array<Key>({
    {"ph", &Fields::phase},
    {"cat", &Fields::category},
    {"name", &Fields::name},
    {"pid", &Fields::pid},
    {"tid", &Fields::tid},
    {"ts", &Fields::ts},
    {"dur", &Fields::dur},
});

constexpr auto kArguments = std::to_array<Key>({
    {"External id", &Fields::external_id},
    {"external id", &Fields::external_id},
    {"correlation", &Fields::correlation},
    {"Sequence number", &Fields::sequence},
    {"Input Dims", &Fields::dims},
    {"Input dims", &Fields::dims},
    {"Input type", &Fields::types},
    {"Input Strides", &Fields::strides},
    {"Concrete Inputs", &Fields::values},
    {"device", &Fields::device},
    {"dev-id", &Fields::device},
    {"gpu-id", &Fields::device},
    {"stream", &Fields::stream},
    {"grid", &Fields::grid},
    {"block", &Fields::block},
    {"registers per thread", &Fields::registers},
    {"shared memory", &Fields::shared_bytes},
    {"power_w", &Fields::power_w},
    {"sm_mhz", &Fields::sm_mhz},
    {"BeginNs", &Fields::begin_ns},
    {"DurationNs", &Fields::duration_ns},
    {"bytes", &Fields::bytes},
    {"In msg nelems", &Fields::elements_in},
    {"Out msg nelems", &Fields::elements_out},
    {"dtype", &Fields::dtype},
    {"Collective name", &Fields::collective},
    {"Addr", &Fields::address},
    {"Bytes", &Fields::allocated},
    {"Total Allocated", &Fields::total_allocated},
    {"Total Reserved", &Fields::total_reserved},
    {"Device Type", &Fields::device_type},
    {"Device Id", &Fields::device_id},
    {"wait_on_stream", &Fields::wait_stream},
    {"wait_on_cuda_event_record_corr_id", &Fields::wait_record},
});

std::string_view Fields::*field_of(std::span<const Key> keys, std::string_view text) {
  const auto key = std::ranges::find(keys, text, &Key::text);
  return key == keys.end() ? &Fields::ignored : key->field;
}

/// The end of the value that begins `text`, or null if it is at all unusual.
[[gnu::noinline]] const char* end_of_value(std::string_view text) {
  JsonCursor json(text);
  const std::string_view value = json.value();
  return json.good() && json.bare_values() == 0 ? value.data() + value.size() : nullptr;
}

}  // namespace

const Fields& FieldReader::read(JsonCursor& json) {
  const bool is_plain = json.quotes() == JsonCursor::Quotes::kEscaped;
  if (is_plain && read_known(json)) return fields_;
  read_any(json);
  if (is_plain && json.good() && json.bare_values() == 0) learn();
  return fields_;
}

void FieldReader::clear() {
  for (const Field field : filled_) fields_.*field = {};
  filled_.clear();
}

void FieldReader::set(Field field, std::string_view value) {
  fields_.*field = value;
  filled_.push_back(field);
}

// Most of a read is spent here. What ends a value is checked as part of the next joint.
[[gnu::flatten]] bool FieldReader::read_known(JsonCursor& json) {
  clear();
  const char* at = json.position();
  Joint* joints = joints_.data();
  for (uint16_t next = joints[0].next; next != 0;) {
    Joint& joint = joints[next];
    next = joint.alternative;
    if (!scan::starts_with(at, {joint.text.data(), joint.size})) continue;
    const char* start = at + joint.size;
    if (joint.field == nullptr) {
      json.move_to(start);
      return true;
    }
    if (joint.opens_string) {
      at = scan::end_of_plain_string(start, joint.last_value_size);
      if (*at != '"') at = end_of_value({start - 1, json.rest().end()});
    } else if (is_digit(*start)) {
      at = scan::end_of_decimal(start, joint.last_value_size);
    } else if (*start == '"' || scan::is_space(*start)) {
      continue;
    } else {
      at = end_of_value({start, json.rest().end()});
    }
    if (at == nullptr) return false;
    joint.last_value_size =
        static_cast<uint8_t>(std::min<std::ptrdiff_t>(at - start, scan::kPadding - 1));
    set(joint.field, {start, at});
    next = joint.next;
  }
  return false;
}

void FieldReader::read_any(JsonCursor& json) {
  clear();
  sightings_.clear();
  const char* joint_start = json.position();
  const auto read_value = [&](Field field) {
    const std::string_view value = json.value();
    set(field, value);
    if (!json.good()) return;
    sightings_.push_back({{joint_start, value.data()}, field});
    joint_start = value.data() + value.size();
  };
  json.members([&](std::string_view key) {
    if (key != "args") return read_value(field_of(kMembers, key));
    json.members([&](std::string_view argument) { read_value(field_of(kArguments, argument)); });
  });
  sightings_.push_back({{joint_start, json.position()}});
}

void FieldReader::learn() {
  size_t before = 0;
  for (const auto& [text, field] : sightings_) {
    uint16_t* place = &joints_[before].next;
    for (int tried = 1; *place != 0; ++tried) {
      Joint& joint = joints_[*place];
      if (std::string_view(joint.text.data(), joint.size) == text) break;
      if (tried == kMaxAlternatives) return;
      place = &joint.alternative;
    }
    before = *place;
    if (before != 0) continue;
    Joint joint{.field = field,
                .size = static_cast<uint16_t>(text.size()),
                .opens_string = text.ends_with('"')};
    const bool fits = text.size() <= joint.text.size() && text.find('\0') == std::string_view::npos;
    if (!fits || joints_.size() == kMaxJoints) return;
    text.copy(joint.text.data(), text.size());
    before = *place = static_cast<uint16_t>(joints_.size());
    joints_.push_back(joint);
  }
}

}  // namespace ridgeline::kineto
