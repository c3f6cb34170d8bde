#include "decode/kineto/envelope.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "decode/kineto/auto_run.h"
#include "decode/kineto/run_profile.h"
#include "ridgeline/error.h"

namespace ridgeline::kineto {
namespace {

int small_integer(std::string_view text) {
  return static_cast<int>(std::clamp<int64_t>(parse_scaled(text).value_or(0), 0, INT32_MAX));
}

/// [name, [[address, bytes] read...], [[address, bytes] written...]]
OpAccesses read_accesses(JsonCursor& json) {
  OpAccesses op;
  int place = 0;
  json.items([&] {
    if (place++ == 0) return void(op.name = unescape(json.value()).text);
    json.items([&] {
      Access access{.is_write = place > 2};
      json.items([&] {
        const auto number = static_cast<double>(
            std::clamp<int64_t>(parse_scaled(json.value()).value_or(0), 0, int64_t{1} << 53));
        access.address = std::exchange(access.bytes, number);
      });
      op.accesses.push_back(access);
    });
  });
  return op;
}

MemoryCrash read_crash(JsonCursor& json) {
  const auto number = [&] {
    return static_cast<double>(std::max<int64_t>(0, parse_scaled(json.value(), 3).value_or(0))) /
           1e3;
  };
  MemoryCrash crash;
  json.members([&](std::string_view key) {
    if (key == "phase" || key == "source")
      return void((key == "phase" ? crash.phase : crash.source) = unescape(json.value()).text);
    if (key == "files")
      return void(json.items([&] { crash.files.emplace_back(unescape(json.value()).text); }));
    if (key != "tensors") return void(crash.facts[std::string(key)] = number());
    json.items([&] {
      auto& tensor = crash.tensors.emplace_back();
      int place = 0;
      json.items([&] {
        place++ == 0 ? void(tensor.first = unescape(json.value()).text)
                     : void(tensor.second = number());
      });
    });
  });
  return crash;
}

}  // namespace

void read_recording_fact(std::string_view key, std::string_view value, Recording& recording) {
  if (key == "format" && small_integer(value) > kRecordingFormatVersion) {
    throw Error(fmt::format(
        "it is a recording of format {}, and this release reads up to {}. Upgrade ridgeline.",
        small_integer(value), kRecordingFormatVersion));
  }
  if (key == "recorder") recording.recorder = unescape(value).text;
  if (key == "notes") {
    JsonCursor json(value);
    json.items([&] {
      json.members([&](std::string_view id) {
        recording.notes.emplace_back(unescape(id).text, unescape(json.value()).text);
      });
    });
  }
  constexpr int kDecimals = 6;
  const std::optional<int64_t> millionths = parse_scaled(value, kDecimals);
  for (const RecordingField& field : kRecordingFields) {
    if (key == field.key && millionths >= 0)
      recording.*field.member = static_cast<double>(*millionths) / 1e6;
  }
}

Device read_device(JsonCursor& json) {
  Device device;
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    if (key == "id") device.id = small_integer(value);
    if (key == "name") device.name = unescape(value).text;
    if (key == "numSms") device.sms = small_integer(value);
    if (key == "computeMajor") device.compute_major = small_integer(value);
    if (key == "totalGlobalMem") device.memory_bytes = double(parse_scaled(value).value_or(0));
  });
  return device;
}

void read_member(JsonCursor& json, std::string_view key, Envelope& envelope) {
  if (key == "deviceProperties") {
    json.items([&] { envelope.devices.push_back(read_device(json)); });
  } else if (key == "distributedInfo") {
    json.members([&](std::string_view name) {
      const std::string_view value = json.value();
      if (name == "world_size") envelope.world_size = static_cast<uint32_t>(small_integer(value));
      if (name == "rank" && parse_scaled(value)) envelope.rank = small_integer(value);
    });
  } else if (key == "ridgeline") {
    Recording& recording = envelope.recording.emplace();
    json.members(
        [&](std::string_view name) { read_recording_fact(name, json.value(), recording); });
  } else if (key == "runAccount") {
    envelope.run_profile = read_run_profile(json);
  } else if (key == "autoRun") {
    envelope.auto_run = std::make_shared<AutoRun>(read_auto_run(json));
  } else if (key == "outOfMemory") {
    envelope.crash = read_crash(json);
  } else if (key == "tensorAccesses") {
    json.members([&](std::string_view) {
      json.items([&] { envelope.accesses.push_back(read_accesses(json)); });
    });
  } else if (key == "baseTimeNanoseconds") {
    envelope.base_time_ns = parse_scaled(json.value());
  } else {
    json.value();
  }
}

}  // namespace ridgeline::kineto
