#include "readers/kineto/event.h"

#include <cstring>
#include <utility>

#include "base/text.h"
#include "io/limits.h"
#include "profile/inputs.h"
#include "readers/kineto/envelope.h"

namespace ridgeline::kineto {

/// The members that matter, as text. They may come in any order, so none is interpreted early.
struct EventReader::Fields {
  std::string_view phase, category, name, pid, tid, ts, dur;
  InputsText inputs;
  std::string_view correlation, external_id, sequence, device, stream;
  std::string_view grid, block, registers, shared_bytes;
  std::string_view power_w, sm_mhz;
  std::string_view begin_ns, duration_ns;  // of rocprof
  std::string_view bytes, elements_in, elements_out, dtype, collective;
  std::string_view total_allocated, device_type;
  std::string_view wait_stream, wait_record;
};

namespace {

enum class Category : uint8_t {
  kIgnored,
  kOp,
  kAnnotation,
  kCall,
  kFrame,
  kKernel,
  kCopy,
  kMemset,
  kSync,
  kOtherDevice,
};

/// A comparison that compiles to a few integer compares.
template <size_t Size>
bool is(std::string_view text, const char (&word)[Size]) {  // NOLINT(modernize-avoid-c-arrays)
  return text.size() == Size - 1 && std::memcmp(text.data(), word, Size - 1) == 0;
}

Category category_of(std::string_view text) {
  if (is(text, "cpu_op") || is(text, "Operator") || text.empty()) return Category::kOp;
  if (is(text, "cuda_runtime") || is(text, "cuda_driver") || is(text, "Runtime")) {
    return Category::kCall;
  }
  if (is(text, "python_function")) return Category::kFrame;
  if (is(text, "kernel")) return Category::kKernel;
  if (is(text, "user_annotation")) return Category::kAnnotation;
  const std::string lower = lower_case(text);
  if (lower == "kernel") return Category::kKernel;
  if (lower == "gpu_memcpy" || lower == "memcpy") return Category::kCopy;
  if (lower == "gpu_memset" || lower == "memset") return Category::kMemset;
  if (lower == "cuda_sync") return Category::kSync;
  if (lower.ends_with("_runtime") && !lower.starts_with("mtia")) return Category::kCall;
  if (lower == "mtia_ccp_events" || lower == "cuda_profiler_range") return Category::kOtherDevice;
  return Category::kIgnored;
}

Category rocprof_category(std::string_view name, bool is_on_gpu) {
  if (!is_on_gpu) return Category::kIgnored;  // nothing ties a call to its kernel
  if (name.starts_with('<') || name == "Marker") return Category::kIgnored;  // a barrier
  if (name.starts_with("Copy")) return Category::kCopy;
  return name == "FillBuffer" ? Category::kMemset : Category::kKernel;
}

/// Old traces file annotations under ops.
bool names_an_annotation(std::string_view name) {
  return name.starts_with("ProfilerStep") || name.starts_with("enumerate(DataLoader)") ||
         name.starts_with("Optimizer.") || name.starts_with("## ");
}

int64_t track_id(std::string_view text) {
  if (const auto number = parse_scaled(text)) return *number;
  if (const auto number = parse_scaled(without_prefix(text, "stream "))) return *number;
  return static_cast<int64_t>(std::hash<std::string_view>{}(text));
}

uint32_t link_id(std::string_view text) {
  if (text.empty()) return kNone;
  const std::optional<int64_t> number = parse_scaled(text);
  return number && *number >= 0 ? static_cast<uint32_t>(*number) : kNone;
}

double amount(std::string_view text) {
  return text.empty() ? 0 : std::clamp<double>(double(parse_scaled(text).value_or(0)), 0, 1e15);
}

uint32_t product_of(std::string_view grid) {
  double blocks = grid.starts_with('[') ? 1 : 0;
  double size = 0;
  for (const char c : grid) {
    if (is_digit(c)) size = std::min(size * 10 + (c - '0'), 1e10);
    if (c == ',' || c == ']') blocks = std::min(blocks * std::exchange(size, 0), 4e9);
  }
  return static_cast<uint32_t>(blocks);
}

std::optional<Span> span_of(std::string_view ts, std::string_view dur, int shift) {
  const std::optional<int64_t> start_ns = parse_scaled(ts, shift);
  const std::optional<int64_t> duration_ns = parse_scaled(dur, shift);
  if (!start_ns || !duration_ns || *duration_ns < 0 || *duration_ns > kLatestTimeNs ||
      *start_ns < -kLatestTimeNs || *start_ns > kLatestTimeNs - *duration_ns) {
    return std::nullopt;
  }
  return Span{*start_ns, *start_ns + *duration_ns};
}

/// Calls `read(key, value)` for each of an event's arguments.
template <typename Read>
void for_each_argument(JsonCursor json, Read read) {
  json.members([&](std::string_view key) {
    key == "args" ? json.members([&](std::string_view name) { read(name, json.value()); })
                  : void(json.value());
  });
}

Allocation read_allocation(const JsonCursor& event, bool is_on_gpu) {
  Allocation allocation{.device = static_cast<int16_t>(is_on_gpu ? 0 : -1)};
  for_each_argument(event, [&](std::string_view key, std::string_view value) {
    if (key == "Addr") allocation.address = static_cast<uint64_t>(parse_scaled(value).value_or(0));
    if (key == "Bytes")
      allocation.bytes = value.starts_with('-') ? -amount(value.substr(1)) : amount(value);
    if (key == "Total Allocated") allocation.allocated_bytes = amount(value);
    if (key == "Total Reserved") allocation.reserved_bytes = amount(value);
    if (key == "Device Id" && is_on_gpu)
      allocation.device = static_cast<int16_t>(std::min(amount(value), 1e4));
  });
  return allocation;
}

ExchangeNote read_exchange(const JsonCursor& event, uint32_t correlation) {
  ExchangeNote note{correlation};
  Exchange& exchange = note.exchange;
  for_each_argument(event, [&](std::string_view key, std::string_view value) {
    const auto number = [&] { return static_cast<int>(std::min(amount(value), 1e9)); };
    if (key == "Collective name")
      exchange.op = collective_in(value).value_or(Collective::kSendRecv);
    if (key == "dtype") exchange.dtype = parse_dtype(value);
    if (key == "Group size") exchange.ranks = static_cast<uint32_t>(number());
    if (key == "Process Group Name" || key == "Process Group Ranks")
      exchange.group += group_number(value);
    if (key == "Src Rank" || key == "Dst Rank") note.peer = number();
  });
  return note;
}

}  // namespace

void EventReader::read_argument(JsonCursor& json, std::string_view key, Fields& fields) {
  const std::string_view value = json.value();
  switch (key.size()) {
    case 4:
      if (is(key, "grid")) fields.grid = value;
      break;
    case 5:
      if (is(key, "bytes")) fields.bytes = value;
      if (is(key, "block")) fields.block = value;
      if (is(key, "dtype")) fields.dtype = value;
      break;
    case 6:
      if (is(key, "device") || is(key, "dev-id") || is(key, "gpu-id")) fields.device = value;
      if (is(key, "stream")) fields.stream = value;
      if (is(key, "sm_mhz")) fields.sm_mhz = value;
      break;
    case 7:
      if (is(key, "power_w")) fields.power_w = value;
      if (is(key, "BeginNs")) fields.begin_ns = value;
      break;
    case 10:
      if (is(key, "Input Dims") || is(key, "Input dims")) fields.inputs.dims = value;
      if (is(key, "DurationNs")) fields.duration_ns = value;
      if (is(key, "Input type")) fields.inputs.types = value;
      break;
    case 11:
      if (is(key, "External id") || is(key, "external id")) fields.external_id = value;
      if (is(key, "correlation")) fields.correlation = value;
      if (is(key, "Device Type")) fields.device_type = value;
      break;
    case 13:
      if (is(key, "Input Strides")) fields.inputs.strides = value;
      if (is(key, "shared memory")) fields.shared_bytes = value;
      if (is(key, "In msg nelems")) fields.elements_in = value;
      break;
    case 14:
      if (is(key, "Out msg nelems")) fields.elements_out = value;
      if (is(key, "wait_on_stream")) fields.wait_stream = value;
      break;
    case 15:
      if (is(key, "Concrete Inputs")) fields.inputs.values = value;
      if (is(key, "Sequence number")) fields.sequence = value;
      if (is(key, "Collective name")) fields.collective = value;
      if (is(key, "Total Allocated")) fields.total_allocated = value;
      break;
    default:
      if (is(key, "registers per thread")) fields.registers = value;
      if (is(key, "wait_on_cuda_event_record_corr_id")) fields.wait_record = value;
  }
}

// Nearly all of a read is spent here. Flattened, with its own cursor, it runs in registers.
[[gnu::flatten]] void EventReader::read_fields(JsonCursor& cursor, Fields& fields) {
  JsonCursor json = cursor;
  json.members([&](std::string_view key) {
    if (is(key, "args")) {
      json.members([&](std::string_view argument) { read_argument(json, argument, fields); });
      return;
    }
    const std::string_view value = json.value();
    if (is(key, "ph")) fields.phase = value;
    if (is(key, "ts")) fields.ts = value;
    if (is(key, "cat")) fields.category = value;
    if (is(key, "pid")) fields.pid = value;
    if (is(key, "tid")) fields.tid = value;
    if (is(key, "dur")) fields.dur = value;
    if (is(key, "name")) fields.name = value;
  });
  cursor = json;
}

void EventReader::read(JsonCursor& json, uint64_t byte) {
  Fields fields;
  JsonCursor again = json;  // rare events are read twice, so that the rest carry fewer fields
  read_fields(json, fields);
  // Names hold raw quotes. In these fields one means that a member was swallowed.
  if (json.quotes() == JsonCursor::Quotes::kRaw &&
      (contains(fields.phase, "\"") || contains(fields.category, "\"")))
    json.reject();
  if (!json.good() || fields.phase.empty()) return;
  ++batch_.records;
  if (json.bare_values() > 0) batch_.oddities.add(Oddity::kBareValue, byte);
  if (is(fields.phase, "X")) {
    add(fields, byte);
    if (!fields.collective.empty() && link_id(fields.correlation) != kNone)
      batch_.exchanges.push_back(read_exchange(again, link_id(fields.correlation)));
  } else if (is(fields.name, "ridgeline_device")) {
    // The collector learns of a device only after it has begun the file.
    again.members([&](std::string_view key) {
      key == "args" ? batch_.envelope.devices.push_back(read_device(again)) : void(again.value());
    });
  } else if (is(fields.category, "nvml") && !fields.power_w.empty()) {
    batch_.samples.push_back({static_cast<double>(parse_scaled(fields.ts).value_or(0)) / 1e6,
                              amount(fields.power_w), amount(fields.sm_mhz)});
  } else if (is(fields.phase, "B") || is(fields.phase, "E")) {
    batch_.oddities.add(Oddity::kUnpairedEvent, byte);
  } else if (const auto moment = span_of(fields.ts, "0", 3);
             moment && !fields.total_allocated.empty()) {
    Allocation allocation = read_allocation(again, amount(fields.device_type) != 0);
    allocation.time_ns = moment->start_ns;
    batch_.allocations.emplace_back(allocation, Track{track_id(fields.pid), track_id(fields.tid)});
    if (allocation.device >= 0)
      batch_.peak_allocated_bytes =
          std::max(batch_.peak_allocated_bytes.value_or(0), allocation.allocated_bytes);
  }
}

void EventReader::add(const Fields& fields, uint64_t byte) {
  const bool is_rocprof = fields.category.empty() && !fields.begin_ns.empty();
  const Category category = is_rocprof ? rocprof_category(fields.name, !fields.device.empty())
                                       : category_of(fields.category);
  if (category == Category::kIgnored) return;
  const std::optional<Span> span = is_rocprof ? span_of(fields.begin_ns, fields.duration_ns, 0)
                                              : span_of(fields.ts, fields.dur, 3);
  if (!span) return batch_.oddities.add(Oddity::kUnusableTime, byte);
  switch (category) {
    case Category::kOp:
      return add_host(fields, *span,
                      names_an_annotation(fields.name) ? HostKind::kAnnotation : HostKind::kOp);
    case Category::kAnnotation: return add_host(fields, *span, HostKind::kAnnotation);
    case Category::kCall: return add_host(fields, *span, HostKind::kCall);
    case Category::kFrame: return add_host(fields, *span, HostKind::kFrame);
    case Category::kKernel: return add_gpu(fields, *span, GpuKind::kKernel);
    case Category::kCopy: return add_gpu(fields, *span, GpuKind::kCopy);
    case Category::kMemset: return add_gpu(fields, *span, GpuKind::kMemset);
    case Category::kOtherDevice: return batch_.oddities.add(Oddity::kOtherDeviceEvent);
    case Category::kSync:
      if (link_id(fields.wait_record) == kNone) return;
      batch_.waits.push_back({link_id(fields.correlation), link_id(fields.wait_record),
                              track_id(fields.stream), track_id(fields.wait_stream)});
      return;
    case Category::kIgnored: return;
  }
}

void EventReader::add_host(const Fields& fields, Span span, HostKind kind) {
  HostEvent event{span};
  event.kind = kind;
  event.name = strings_.names.intern(fields.name);
  event.id = link_id(kind == HostKind::kCall ? fields.correlation : fields.external_id);
  event.sequence = link_id(fields.sequence);
  if (!fields.inputs.dims.empty() && (kind == HostKind::kOp || fields.name.starts_with("nccl:") ||
                                      fields.name.starts_with("gloo:"))) {
    pack_inputs(fields.inputs, packed_inputs_);
    event.inputs = strings_.inputs.intern(packed_inputs_);
  }
  batch_.host.emplace_back(event, Track{track_id(fields.pid), track_id(fields.tid)});
}

void EventReader::add_gpu(const Fields& fields, Span span, GpuKind kind) {
  GpuEvent event{span};
  event.kind = kind;
  event.name = strings_.names.intern(fields.name);
  event.correlation = link_id(fields.correlation);
  event.external_id = link_id(fields.external_id);
  event.blocks = product_of(fields.grid);
  event.set_block(product_of(fields.block), amount(fields.registers), amount(fields.shared_bytes));
  const double elements = std::max(amount(fields.elements_in), amount(fields.elements_out));
  event.bytes = static_cast<uint64_t>(
      elements > 0 ? elements * element_bytes(parse_dtype(fields.dtype)) : amount(fields.bytes));
  batch_.gpu.emplace_back(event,
                          Track{track_id(fields.device.empty() ? fields.pid : fields.device),
                                track_id(fields.stream.empty() ? fields.tid : fields.stream)});
}

}  // namespace ridgeline::kineto
