#include "frontends/script/playback.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <map>

#include "base/io/json_writer.h"
#include "base/lists.h"
#include "base/text.h"
#include "machine/cost/eager_host.h"
#include "machine/cost/engines.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

// Read from traces on an H100.
constexpr double kShortCallNs = 1500;
// Events that must follow each other, and take no time, are this far apart.
constexpr double kInstantNs = 2;

Playback::Timed time_kernels(const LoggedCall& call, const Gpu& gpu) {
  std::string packed;
  pack_inputs(call.inputs, packed);
  const OpFacts op{without_prefix(call.name, "aten::"), unpack_inputs(packed), call.dtype};
  Work work = model_op(op);
  if (!work.is_modelled())
    work = {OpClass::kOther, call.dtype, 0, {{call.bytes / element_bytes(call.dtype), call.dtype}}};
  if (work.dtype == Dtype::kUnknown) work.dtype = Dtype::kFp32;
  if (work.dtype == Dtype::kFp32 && call.allows_tf32 && tensor_flop_per_ns(gpu, Dtype::kTf32) > 0)
    work.dtype = Dtype::kTf32;
  work.is_strided = call.is_strided;

  Playback::Timed timed{library_kernels(op, work, gpu, {}), eager_host::kOpNs};
  if (call.kind == "copy") timed.kernels[0].name = "Memcpy DtoD (Device -> Device)";
  if (work.op_class == OpClass::kGemm) timed.host_ns += eager_host::kProductNs;
  if (contains_any(op.name, {"cudnn", "convolution", "attention"}))
    timed.host_ns += eager_host::kCudnnNs;
  for (const Argument& argument : op.arguments) {
    if (argument.is_list)
      timed.host_ns += eager_host::kListItemNs * static_cast<double>(argument.tensors.size());
  }
  return timed;
}

Playback::Timed time_call(const LoggedCall& call, const Gpu& gpu) {
  if (call.kind == "collective") {
    const Collective op = collective_in(call.name).value_or(Collective::kSendRecv);
    const Platform platform({gpu}, usual_cluster(gpu), Engine::kFsdp);
    return {{{fmt::format("simulated_nccl_{}", without_prefix(call.name, "nccl:")),
              platform.kernels().collective_ns(op, call.bytes,
                                               group_on(platform.cluster, call.ranks))}},
            eager_host::kCollectiveNs};
  }
  if (!is_one_of(call.kind, {"upload", "download"})) return time_kernels(call, gpu);
  const char* host = call.is_pinned ? "Pinned" : "Pageable";
  return {{{call.kind == "upload" ? fmt::format("Memcpy HtoD ({} -> Device)", host)
                                  : fmt::format("Memcpy DtoH (Device -> {})", host),
            transfer_ns(call.bytes, call.is_pinned, gpu)}},
          eager_host::kOpNs};
}

double host_work_ns(std::string_view kind) {
  if (kind == "view") return eager_host::kViewNs;
  if (kind == "module") return eager_host::kModuleNs;
  if (kind == "node") return eager_host::kNodeNs;
  if (kind == "batch") return kCollectBatchNs;
  return 1;  // it was timed, in nanoseconds
}

/// A host that launches as fast as it can, and streams that each run their work in order.
class Player {
 public:
  Player(const StepLog& log, std::span<const Playback::Timed> calls, bool writes)
      : log_(log), calls_(calls), writes_(writes) {}

  void play(const LoggedStep& step, size_t number) {
    const double start_ns = now_ns_;
    now_ns_ += kInstantNs;
    for (const LoggedEntry& entry : step) play(entry);
    write_allocations();
    now_ns_ += kInstantNs;
    write(start_ns, now_ns_, R"("cat":"user_annotation","name":"ProfilerStep#{}")", number);
    now_ns_ += kInstantNs;
  }

  double end_ns() const {
    double last_ns = now_ns_;
    for (const auto& [stream, free_ns] : free_ns_) last_ns = std::max(last_ns, free_ns);
    return last_ns;
  }
  const std::string& events() const { return events_; }

 private:
  using Kind = LoggedEntry::Kind;
  struct Recorded {
    double done_ns = 0;
    int64_t stream = 0;
    int64_t correlation = 0;
  };

  template <typename... Parts>
  void write(double start_ns, double end_ns, fmt::format_string<Parts...> members,
             Parts&&... parts) {
    if (!writes_) return;
    const std::string text = fmt::format(members, std::forward<Parts>(parts)...);
    const double whole_start_ns = std::round(start_ns);
    fmt::format_to(
        std::back_inserter(events_), "{}\n{{\"ph\":\"X\",{}\"ts\":{:.3f},\"dur\":{:.3f},{}}}",
        events_.empty() ? "" : ",", text.starts_with("\"pid\"") ? "" : R"("pid":1,"tid":1,)",
        whole_start_ns / 1e3, (std::round(end_ns) - whole_start_ns) / 1e3, text);
  }

  void play(const LoggedEntry& entry) {
    if (entry.kind == Kind::kMemory) return allocations_.push_back(entry.text);
    if (entry.kind == Kind::kLaunch) return launch(entry);
    write_allocations();
    std::vector<std::pair<double, std::string_view>>& scopes = scopes_[entry.number == 0 ? 0 : 1];
    switch (entry.kind) {
      case Kind::kOpen: scopes.emplace_back(now_ns_, entry.text); break;
      case Kind::kClose:
        if (scopes.empty()) break;
        write(scopes.back().first, now_ns_, "{}",
              scopes.back().second.substr(1, scopes.back().second.size() - 2));
        scopes.pop_back();
        break;
      case Kind::kDo:
        now_ns_ += static_cast<double>(entry.number) * host_work_ns(entry.text);
        break;
      case Kind::kSync: sync("cudaDeviceSynchronize", end_ns()); break;
      case Kind::kRecord:
        recorded_[entry.number] = {free_ns_[entry.stream], entry.stream,
                                   call("cudaEventRecord", now_ns_ + kShortCallNs)};
        break;
      default: wait(entry);
    }
    now_ns_ += kInstantNs;
  }

  void write_allocations() {
    for (const std::string_view arguments : allocations_) {
      now_ns_ += kInstantNs;
      if (!writes_) continue;
      fmt::format_to(std::back_inserter(events_),
                     "{}\n{{\"ph\":\"i\",\"cat\":\"cpu_instant_event\",\"name\":\"[memory]\","
                     "\"pid\":1,\"tid\":1,\"ts\":{:.3f},\"args\":{}}}",
                     events_.empty() ? "" : ",", now_ns_ / 1e3, arguments);
    }
    if (!allocations_.empty()) now_ns_ += kInstantNs;
    allocations_.clear();
  }

  /// Returns the call's number.
  int64_t call(std::string_view name, double end_ns) {
    write(now_ns_, end_ns,
          R"("cat":"cuda_runtime","name":"{}","args":{{"External id":{},"correlation":{}}})", name,
          ops_, ++calls_made_);
    now_ns_ = end_ns + kInstantNs;
    return calls_made_;
  }

  void sync(std::string_view name, double done_ns) {
    call(name, std::max(now_ns_, done_ns) + kWakeNs);
  }

  void wait(const LoggedEntry& entry) {
    const auto event = recorded_.find(entry.number);
    if (event == recorded_.end()) return;  // it belongs to a step that is not played
    const auto [done_ns, stream, record] = event->second;
    free_ns_[entry.stream] = std::max(free_ns_[entry.stream], done_ns);
    const int64_t number = call("cudaStreamWaitEvent", now_ns_ + kShortCallNs);
    write(now_ns_, now_ns_,
          R"("pid":0,"tid":{0},"cat":"cuda_sync","name":"Stream Wait Event","args":{{"stream":{0},)"
          R"("correlation":{1},"wait_on_stream":{2},"wait_on_cuda_event_record_corr_id":{3}}})",
          entry.stream, number, stream, record);
  }

  void launch(const LoggedEntry& entry) {
    const LoggedCall& logged = log_.calls.at(static_cast<size_t>(entry.number));
    const Playback::Timed& timed = calls_[static_cast<size_t>(entry.number)];
    const double start_ns = now_ns_;
    ++ops_;
    write_allocations();
    now_ns_ += timed.host_ns;
    for (const LibraryKernel& kernel : timed.kernels) launch(logged, kernel, entry.stream);
    // The host stages pageable memory itself, and a blocking copy waits for the stream.
    const bool is_transfer = is_one_of(logged.kind, {"upload", "download"});
    if (is_transfer && entry.text == "blocks")
      sync("cudaStreamSynchronize", free_ns_[entry.stream]);
    const InputsText& inputs = logged.inputs;
    write(start_ns, now_ns_,
          R"("cat":"{}","name":"{}","args":{{"External id":{},{}"Input Dims":{},"Input type":{},)"
          R"("Input Strides":{},"Concrete Inputs":{}}})",
          logged.kind == "collective" ? "user_annotation" : "cpu_op", logged.name, ops_,
          is_transfer || entry.text.empty() ? ""
                                            : fmt::format(R"("Sequence number":{},)", entry.text),
          inputs.dims, inputs.types, inputs.strides, inputs.values);
    now_ns_ += kInstantNs;
  }

  void launch(const LoggedCall& logged, const LibraryKernel& kernel, int64_t stream) {
    const bool is_copy = kernel.name.starts_with("Memcpy");
    const double issued_ns = now_ns_ + eager_host::kLaunchNs;
    const double start_ns = std::max(issued_ns + kLaunchLatencyNs, free_ns_[stream] + kKernelGapNs);
    const double end_ns = free_ns_[stream] = start_ns + kernel.ns;
    constexpr double kStagedAtOnceBytes = 64 << 10;
    const bool is_staged = contains(kernel.name, "Pageable") &&
                           (logged.kind == "download" || logged.bytes > kStagedAtOnceBytes);
    const int64_t number =
        call(is_copy ? "cudaMemcpyAsync" : "cudaLaunchKernel", is_staged ? end_ns : issued_ns);
    std::string more = is_copy ? fmt::format(R"(,"bytes":{:.0f})", logged.bytes) : "";
    if (logged.kind == "collective")
      more = fmt::format(R"(,"Collective name":"{}","dtype":"{}","Group size":{:.0f},)"
                         R"("In msg nelems":{:.0f})",
                         without_prefix(logged.name, "nccl:"), logged.dtype_text, logged.ranks,
                         logged.bytes / element_bytes(logged.dtype));
    write(start_ns, end_ns,
          R"("pid":0,"tid":{0},"cat":"{1}","name":"{2}","args":{{"External id":{3},"device":0,)"
          R"("stream":{0},"correlation":{4}{5}}})",
          stream, is_copy ? "gpu_memcpy" : "kernel", kernel.name, ops_, number, more);
  }

  const StepLog& log_;
  std::span<const Playback::Timed> calls_;
  bool writes_;
  double now_ns_ = 0;
  int64_t ops_ = 0;
  int64_t calls_made_ = 0;
  std::map<int64_t, double> free_ns_;  // by stream
  std::map<int64_t, Recorded> recorded_;
  std::array<std::vector<std::pair<double, std::string_view>>, 2> scopes_;
  std::vector<std::string_view> allocations_;  // which wait for the op that makes them
  std::string events_;
};

}  // namespace

Playback::Playback(const StepLog& log, const Gpu& gpu) : log_(log), gpu_(gpu) {
  for (const LoggedCall& call : log.calls) calls_.push_back(time_call(call, gpu));
}

double Playback::time_ns(const LoggedStep& step) const {
  Player player(log_, calls_, false);
  player.play(step, 0);
  return player.end_ns();
}

double Playback::kernels_ns(const LoggedStep& step) const {
  return sum_over(step, [&](const LoggedEntry& entry) {
    if (entry.kind != LoggedEntry::Kind::kLaunch) return 0.0;
    return sum_over(calls_.at(static_cast<size_t>(entry.number)).kernels,
                    [](const LibraryKernel& kernel) { return kernel.ns; });
  });
}

std::string Playback::trace(std::span<const LoggedStep* const> steps) const {
  Player player(log_, calls_, true);
  for (size_t i = 0; i < steps.size(); ++i) player.play(*steps[i], i + 1);
  const std::string ranks =
      log_.world_size > 1
          ? fmt::format(R"("distributedInfo":{{"rank":0,"world_size":{}}},)", log_.world_size)
          : "";
  return fmt::format(
      R"({{"schemaVersion":1,"deviceProperties":[{{"id":0,"name":{},"numSms":{:.0f},)"
      R"("computeMajor":{:.0f},"totalGlobalMem":{:.0f}}}],{}"traceEvents":[{}]}})",
      json_quoted(gpu_.driver_name.empty() ? gpu_.name : gpu_.driver_name),
      static_cast<double>(gpu_.sms), std::floor(compute_capability(gpu_)), memory_bytes(gpu_),
      ranks, player.events());
}

}  // namespace ridgeline
