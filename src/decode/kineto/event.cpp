#include "decode/kineto/event.h"

#include <cstring>
#include <utility>

#include "base/io/limits.h"
#include "base/text.h"
#include "decode/kineto/envelope.h"
#include "decode/timeline/inputs.h"

namespace ridgeline::kineto {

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
[[gnu::flatten]] bool names_an_annotation(std::string_view name) {
  return name.starts_with("ProfilerStep") || name.starts_with("enumerate(DataLoader)") ||
         name.starts_with("Optimizer.") || name.starts_with("## ");
}

constexpr int64_t kNoNumber = INT64_MIN;

/// As `parse_scaled`, and sooner for what profilers write.
int64_t integer(std::string_view text) {
  const int64_t number = scan::whole_number(text);
  return number >= 0 ? number : parse_scaled(text).value_or(kNoNumber);
}

int64_t us_to_ns(std::string_view text) {
  constexpr size_t kDecimals = 3;
  const bool has_decimals = text.size() > kDecimals && text.rbegin()[kDecimals] == '.';
  const size_t point = has_decimals ? text.size() - kDecimals - 1 : text.size();
  const int64_t us = scan::whole_number({text.data(), point});
  const int64_t ns = has_decimals ? scan::short_number({&text[point + 1], kDecimals}) : 0;
  if (us >= 0 && ns >= 0 && us < INT64_MAX / 1000) return us * 1000 + ns;
  return parse_scaled(text, kDecimals).value_or(kNoNumber);
}

int64_t track_id(std::string_view text) {
  if (const int64_t number = integer(text); number != kNoNumber) return number;
  if (const auto number = parse_scaled(without_prefix(text, "stream "))) return *number;
  return static_cast<int64_t>(std::hash<std::string_view>{}(text));
}

uint32_t link_id(std::string_view text) {
  const int64_t number = text.empty() ? kNoNumber : integer(text);
  return number >= 0 ? static_cast<uint32_t>(number) : kNone;
}

double amount(std::string_view text) {
  return text.empty() ? 0 : std::clamp(static_cast<double>(integer(text)), 0.0, 1e15);
}

uint32_t product_of(std::string_view grid) {
  constexpr uint64_t kMax = 4'000'000'000;
  uint64_t blocks = grid.starts_with('[') ? 1 : 0;
  uint64_t size = 0;
  for (const char c : grid) {
    if (is_digit(c)) size = std::min(size * 10 + static_cast<uint64_t>(c - '0'), kMax);
    if (c == ',' || c == ']') blocks = std::min(blocks * std::exchange(size, 0), kMax);
  }
  return static_cast<uint32_t>(blocks);
}

bool is_usable(int64_t start_ns, int64_t duration_ns) {
  return duration_ns >= 0 && duration_ns <= kLatestTimeNs && start_ns >= -kLatestTimeNs &&
         start_ns <= kLatestTimeNs - duration_ns;
}

/// Calls `read(key, value)` for each of an event's arguments.
template <typename Read>
void for_each_argument(JsonCursor json, Read read) {
  json.members([&](std::string_view key) {
    key == "args" ? json.members([&](std::string_view name) { read(name, json.value()); })
                  : void(json.value());
  });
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

void EventReader::read(JsonCursor& json, uint64_t byte) {
  const char* start = json.position();
  // Rare events are read twice, so that the rest carry fewer fields.
  const auto again = [&] { return JsonCursor({start, json.rest().end()}, json.quotes()); };
  const Fields& fields = strings_.fields.read(json);
  // Names hold raw quotes. In these fields one means that a member was swallowed.
  if (json.quotes() == JsonCursor::Quotes::kRaw &&
      (contains(fields.phase, "\"") || contains(fields.category, "\"")))
    json.reject();
  if (!json.good() || fields.phase.empty()) return;
  ++batch_.records;
  if (json.bare_values() > 0) batch_.defects.add(Defect::kBareValue, byte);
  if (is(fields.phase, "X")) {
    add(fields, byte);
    if (!fields.collective.empty() && link_id(fields.correlation) != kNone)
      batch_.exchanges.push_back(read_exchange(again(), link_id(fields.correlation)));
  } else if (is(fields.name, "ridgeline_device")) {
    // The collector learns of a device only after it has begun the file.
    JsonCursor event = again();
    event.members([&](std::string_view key) {
      key == "args" ? batch_.envelope.devices.push_back(read_device(event)) : void(event.value());
    });
  } else if (is(fields.category, "nvml") && !fields.power_w.empty()) {
    batch_.samples.push_back({static_cast<double>(parse_scaled(fields.ts).value_or(0)) / 1e6,
                              amount(fields.power_w), amount(fields.sm_mhz)});
  } else if (is(fields.phase, "B") || is(fields.phase, "E")) {
    batch_.defects.add(Defect::kUnpairedEvent, byte);
  } else if (!fields.total_allocated.empty()) {
    add_allocation(fields);
  }
}

void EventReader::add_allocation(const Fields& fields) {
  const int64_t time_ns = us_to_ns(fields.ts);
  if (!is_usable(time_ns, 0)) return;
  const bool is_on_gpu = amount(fields.device_type) != 0;
  const bool frees = fields.allocated.starts_with('-');
  const Allocation allocation{
      .time_ns = time_ns,
      .address = static_cast<uint64_t>(integer(fields.address)),
      .bytes = frees ? -amount(fields.allocated.substr(1)) : amount(fields.allocated),
      .allocated_bytes = amount(fields.total_allocated),
      .reserved_bytes = static_cast<float>(amount(fields.total_reserved)),
      .device = static_cast<int16_t>(is_on_gpu ? std::min(amount(fields.device_id), 1e4) : -1)};
  batch_.allocations.emplace_back(allocation, Track{track_id(fields.pid), track_id(fields.tid)});
  if (is_on_gpu)
    batch_.peak_allocated_bytes =
        std::max(batch_.peak_allocated_bytes.value_or(0), allocation.allocated_bytes);
}

void EventReader::add(const Fields& fields, uint64_t byte) {
  const bool is_rocprof = fields.category.empty() && !fields.begin_ns.empty();
  const Category category = is_rocprof ? rocprof_category(fields.name, !fields.device.empty())
                                       : category_of(fields.category);
  if (category == Category::kIgnored) return;
  const int64_t start_ns = is_rocprof ? integer(fields.begin_ns) : us_to_ns(fields.ts);
  const int64_t duration_ns = is_rocprof ? integer(fields.duration_ns) : us_to_ns(fields.dur);
  if (!is_usable(start_ns, duration_ns)) return batch_.defects.add(Defect::kUnusableTime, byte);
  const Span span{start_ns, start_ns + duration_ns};
  switch (category) {
    case Category::kOp:
      return add_host(fields, span,
                      names_an_annotation(fields.name) ? HostKind::kAnnotation : HostKind::kOp);
    case Category::kAnnotation: return add_host(fields, span, HostKind::kAnnotation);
    case Category::kCall: return add_host(fields, span, HostKind::kCall);
    case Category::kFrame: return add_host(fields, span, HostKind::kFrame);
    case Category::kKernel: return add_gpu(fields, span, GpuKind::kKernel);
    case Category::kCopy: return add_gpu(fields, span, GpuKind::kCopy);
    case Category::kMemset: return add_gpu(fields, span, GpuKind::kMemset);
    case Category::kOtherDevice: return batch_.defects.add(Defect::kOtherDeviceEvent);
    case Category::kSync:
      if (link_id(fields.wait_record) == kNone) return;
      batch_.waits.push_back({link_id(fields.correlation), link_id(fields.wait_record),
                              track_id(fields.stream), track_id(fields.wait_stream)});
      return;
    case Category::kIgnored: return;
  }
}

void EventReader::add_host(const Fields& fields, Span span, HostKind kind) {
  auto& [event, track] = batch_.host.emplace_back();
  static_cast<Span&>(event) = span;
  event.kind = kind;
  event.name = strings_.names.intern(fields.name);
  event.id = link_id(kind == HostKind::kCall ? fields.correlation : fields.external_id);
  event.sequence = link_id(fields.sequence);
  if (!fields.dims.empty() && (kind == HostKind::kOp || fields.name.starts_with("nccl:") ||
                               fields.name.starts_with("gloo:"))) {
    pack_inputs({fields.dims, fields.types, fields.strides, fields.values}, packed_inputs_);
    event.inputs = strings_.inputs.intern(packed_inputs_);
  }
  track = {track_id(fields.pid), track_id(fields.tid)};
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
