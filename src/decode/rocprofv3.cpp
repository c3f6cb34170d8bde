// What `rocprofv3 --output-format json` writes: for each process, tables of agents, kernels and
// names, and then the records that refer to them by number.

#include <map>

#include "base/numbers.h"
#include "decode/json_file.h"
#include "ridgeline/error.h"

namespace ridgeline::readers::rocprofv3 {
namespace {

constexpr std::string_view kTool = "rocprofiler-sdk-tool";
constexpr int64_t kGpuAgent = 2;

int64_t number_at(std::string_view object, Words path) {
  return parse_scaled(member_of(object, path)).value_or(0);
}

std::string text_at(std::string_view object, std::string_view key) {
  return unescape(member_of(object, {key})).text;
}

Span span_of(std::string_view record) {
  return {number_at(record, {"start_timestamp"}),
          parse_scaled(member_of(record, {"end_timestamp"})).value_or(-1)};
}

double volume_of(std::string_view size) {
  double volume = 1;
  for (const std::string_view axis : {"x", "y", "z"})
    volume *= static_cast<double>(std::max<int64_t>(0, number_at(size, {axis})));
  return volume;
}

/// The devices of all processes, by the driver's number for each.
using DeviceNumbers = std::map<int64_t, int64_t>;

class Process {
 public:
  Process(std::string_view text, uint32_t number, DeviceNumbers& nodes, TimelineBuilder& builder)
      : number_(number), nodes_(nodes), builder_(builder) {
    for_each_member(text,
                    [&](std::string_view key, std::string_view value) { parts_[key] = value; });
  }

  void read() {
    for_each_item(parts_["agents"], [&](std::string_view agent) { add_agent(agent); });
    for_each_item(parts_["kernel_symbols"], [&](std::string_view symbol) { add_symbol(symbol); });
    for_each_item(member_of(parts_["strings"], {"buffer_records"}), [&](std::string_view kind) {
      std::vector<std::string_view>& names = operations_.emplace_back();
      for_each_item(member_of(kind, {"operations"}),
                    [&](std::string_view name) { names.push_back(name); });
    });
    for_each_member(parts_["buffer_records"], [&](std::string_view kind, std::string_view records) {
      for_each_item(records, [&](std::string_view record) {
        if (kind == "kernel_dispatch") add_kernel(record);
        if (kind == "memory_copy") add_copy(record);
        if (kind == "hip_api") add_call(record);
      });
    });
  }

 private:
  /// Each process counts its own from 1.
  uint32_t correlation_of(std::string_view record) const {
    return static_cast<uint32_t>(number_at(record, {"correlation_id", "internal"})) +
           number_ * 0x9E3779B1;
  }

  /// Keeps a queue or a thread apart from another process's of the same number.
  int64_t own(int64_t id) const {
    return id ^ int64_t { number_ } << 31;
  }

  void add_agent(std::string_view agent) {
    if (number_at(agent, {"type"}) != kGpuAgent) return;
    const int64_t handle = number_at(agent, {"id", "handle"});
    const auto [device, is_new] = nodes_.try_emplace(
        parse_scaled(member_of(agent, {"node_id"})).value_or(handle), std::ssize(nodes_));
    devices_[handle] = device->second;
    if (!is_new) return;
    builder_.timeline.devices.push_back({.id = device->second,
                                         .name = text_at(agent, "product_name"),
                                         .sms = static_cast<int>(std::clamp<int64_t>(
                                             number_at(agent, {"cu_count"}), 0, 1'000'000))});
  }

  void add_symbol(std::string_view symbol) {
    std::string name = text_at(symbol, "formatted_kernel_name");
    if (name.empty()) name = text_at(symbol, "kernel_name");
    if (name.ends_with(".kd")) name.resize(name.size() - 3);
    kernels_[number_at(symbol, {"kernel_id"})] = std::move(name);
  }

  std::string_view operation_of(std::string_view record) const {
    const auto kind = static_cast<size_t>(number_at(record, {"kind"}));
    const auto operation = static_cast<size_t>(number_at(record, {"operation"}));
    return kind < operations_.size() && operation < operations_[kind].size()
               ? operations_[kind][operation]
               : "";
  }

  void add_kernel(std::string_view record) {
    const std::string_view dispatch = member_of(record, {"dispatch_info"});
    GpuEvent* kernel =
        builder_.add_gpu(kernels_[number_at(dispatch, {"kernel_id"})], GpuKind::kKernel,
                         span_of(record), devices_[number_at(dispatch, {"agent_id", "handle"})],
                         own(number_at(dispatch, {"queue_id", "handle"})));
    if (kernel == nullptr) return;
    kernel->correlation = correlation_of(record);
    // The grid counts threads, not blocks.
    const double threads = volume_of(member_of(dispatch, {"workgroup_size"}));
    kernel->blocks = static_cast<uint32_t>(
        std::min(share(volume_of(member_of(dispatch, {"grid_size"})), threads), 4e9));
    kernel->set_block(threads, 0, static_cast<double>(number_at(dispatch, {"group_segment_size"})));
  }

  void add_copy(std::string_view record) {
    constexpr int64_t kCopyEngine = -1;  // copies are on no queue
    const auto from = devices_.find(number_at(record, {"src_agent_id", "handle"}));
    const auto to = devices_.find(number_at(record, {"dst_agent_id", "handle"}));
    if (from == devices_.end() && to == devices_.end()) return;
    const char* name = from == devices_.end() ? "Memcpy HtoD"
                       : to == devices_.end() ? "Memcpy DtoH"
                       : from == to           ? "Memcpy DtoD"
                                              : "Memcpy PtoP";
    GpuEvent* copy = builder_.add_gpu(name, GpuKind::kCopy, span_of(record),
                                      (to == devices_.end() ? from : to)->second, own(kCopyEngine));
    if (copy == nullptr) return;
    copy->correlation = correlation_of(record);
    copy->bytes = static_cast<uint64_t>(std::max<int64_t>(0, number_at(record, {"bytes"})));
  }

  void add_call(std::string_view record) {
    HostEvent* call = builder_.add_host(operation_of(record), HostKind::kCall, span_of(record),
                                        own(number_at(record, {"thread_id"})));
    if (call != nullptr) call->id = correlation_of(record);
  }

  uint32_t number_;
  DeviceNumbers& nodes_;
  TimelineBuilder& builder_;
  std::map<std::string_view, std::string_view> parts_;
  std::map<int64_t, int64_t> devices_;  // by agent
  std::map<int64_t, std::string> kernels_;
  std::vector<std::vector<std::string_view>> operations_;  // by kind
};

bool recognises(const ReaderInput& input) {
  constexpr size_t kFirstKeyBytes = 64;
  const std::string_view text = trimmed(input.head);
  return text.starts_with('{') && contains(text.substr(0, kFirstKeyBytes), kTool);
}

std::optional<Timeline> read(const ReaderInput& input) {
  const JsonFile file(input);
  JsonCursor json = file.cursor();
  const std::string_view whole = json.value();
  if (!json.good())
    throw Error("it is a file of rocprofv3 that is cut short or damaged. Copy it again.");
  TimelineBuilder builder(input.settings);
  builder.timeline.is_rocprof = true;
  DeviceNumbers nodes;
  uint32_t processes = 0;
  for_each_item(member_of(whole, {kTool}), [&](std::string_view process) {
    Process(process, processes++, nodes, builder).read();
  });
  if (builder.timeline.gpu.empty())
    throw Error(
        "it is a file of rocprofv3 with no kernels. Record with --kernel-trace --hip-trace.");
  return std::move(builder.timeline);
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::rocprofv3
