#include "frontends/script/script_program.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <map>

#include "base/io/limits.h"
#include "base/text.h"
#include "decode/json_file.h"
#include "frontends/script/whole_run_json.h"
#include "machine/cost/constants.h"
#include "machine/simulator/lower.h"
#include "machine/simulator/simulator.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// Turns each entry of a log into actions of a program, and into events that refer to them.
///
/// Until the program has been replayed, an event's times are the numbers of moments, each of which
/// lies after so many actions.
class ScriptProgram {
 public:
  explicit ScriptProgram(const OpLog& log) : log_(log) { program_.ops.emplace_back(); }

  void add(const LoggedStep& step) {
    const uint32_t mark = open(fmt::format("ProfilerStep#{}", ++steps_), HostKind::kAnnotation);
    for (const LoggedEntry& entry : step) add(entry);
    add_allocations();
    for (const size_t lane : {0U, 1U}) {
      while (!scopes_[lane].empty()) close_scope(lane);
    }
    close(mark);
    end_op(kNone);
  }

  Timeline replay() && {
    program_.ops.pop_back();
    program_.streams = static_cast<uint16_t>(timeline_.streams.size());
    program_.events = static_cast<uint32_t>(events_.size());
    program_.latencies = {kLaunchLatencyNs, kKernelGapNs, 0, kWakeNs};
    const Graph graph = lower(program_, {});
    const Schedule schedule(graph, 0, 1);
    if (!(schedule.end_ns() < static_cast<double>(kLatestTimeNs) / 2))
      throw Error("its steps take longer than any job could. Simulate the job again.");
    set_times(graph, schedule);
    timeline_.threads.resize(1);
    timeline_.program = std::make_shared<Program>(std::move(program_));
    return std::move(timeline_);
  }

 private:
  using Kind = Action::Kind;

  void add(const LoggedEntry& entry) {
    using enum LoggedEntry::Kind;
    if (entry.kind == kMemory) return allocations_.push_back(entry.text);
    if (entry.kind == kLaunch) return add_call(entry);
    add_allocations();
    const size_t lane = entry.number == 0 ? 0 : 1;
    switch (entry.kind) {
      case kOpen: return open_scope(lane, entry.text);
      case kClose: return close_scope(lane);
      case kDo: return add_host_work(entry.text, static_cast<double>(entry.number));
      case kFlow: return;
      case kSync: return end_op(add_sync("cudaDeviceSynchronize", kEveryStream));
      default:
        push({entry.kind == kRecord ? Kind::kRecord : Kind::kStreamWait, kEventHostNs,
              stream_of(entry), events_.try_emplace(entry.number, events_.size()).first->second});
    }
  }

  void open_scope(size_t lane, std::string_view description) {
    const auto said = [&](Words path) { return member_of(description, path); };
    const HostKind kind = lane == 0                   ? HostKind::kFrame
                          : said({"cat"}) == "cpu_op" ? HostKind::kOp
                                                      : HostKind::kAnnotation;
    const uint32_t scope = scopes_[lane].emplace_back(open(unescape(said({"name"})).text, kind));
    describe(scope, {said({"args", "Input Dims"}), said({"args", "Input type"})},
             said({"args", "Sequence number"}));
    const std::string_view name = timeline_.name_of(scope);
    if (name.starts_with("Optimizer.step")) program_.optimizer = name;
    if (!name.starts_with("enumerate(DataLoader)")) return;
    loader_ = scope;
    program_.loader.has_workers |= contains(name, "MultiProcessing");
  }

  void close_scope(size_t lane) {
    if (scopes_[lane].empty()) return;
    const uint32_t scope = scopes_[lane].back();
    scopes_[lane].pop_back();
    close(scope);
    const bool stores_gradient = timeline_.name_of(scope) == "torch::autograd::AccumulateGrad";
    program_.ops.back().stores_gradient = stores_gradient;
    if (stores_gradient || scope == loader_) end_op(scope);
    if (scope == loader_) loader_ = kNone;
  }

  void add_host_work(std::string_view work, double times) {
    const double each_ns = work == "view"     ? kViewHostNs
                           : work == "module" ? kModuleHostNs
                           : work == "node"   ? kNodeHostNs
                           : work == "update" ? kUpdateHostNs
                           : work == "batch"  ? kCollectBatchNs
                                              : 1;  // it was timed, in nanoseconds
    push({loader_ != kNone ? Kind::kLoad
          : work == "ns"   ? Kind::kOwnWork
                           : Kind::kGlue,
          times * each_ns});
  }

  void add_call(const LoggedEntry& entry) {
    const LoggedCall& call = log_.calls[static_cast<size_t>(entry.number)];
    const uint32_t op = open(unescape(call.name).text,
                             call.kind == "collective" ? HostKind::kAnnotation : HostKind::kOp);
    describe(op, call.inputs, entry.text);
    add_allocations();
    double host_ns = call.host_ns;
    if (call.plan_share > 0) push({Kind::kGlue, std::exchange(host_ns, 0)});  // not the launch's
    host_ns /= static_cast<double>(std::max<size_t>(1, call.kernels.size()));
    for (const LibraryKernel& kernel : call.kernels)
      add_launch(call, kernel, stream_of(entry), host_ns + kBareLaunchNs);
    if (entry.text == "blocks") add_sync("cudaStreamSynchronize", stream_of(entry));
    close(op);
    end_op(op);
  }

  void add_launch(const LoggedCall& call, const LibraryKernel& kernel, uint16_t stream,
                  double host_ns) {
    constexpr double kStagedAtOnceBytes = 64 << 10;
    const bool is_copy = kernel.name.starts_with("Memcpy");
    const bool is_collective = call.kind == "collective";
    const uint32_t launch = open(is_copy ? "cudaMemcpyAsync" : "cudaLaunchKernel", HostKind::kCall);
    GpuEvent event{{now(), 0}};
    event.bytes = static_cast<uint64_t>(is_copy || is_collective ? call.bytes : 0);
    event.name = timeline_.names.intern(kernel.name);
    event.correlation = timeline_.host[launch].id = launch;
    event.stream = stream;
    event.kind = is_copy ? GpuKind::kCopy : GpuKind::kKernel;
    timeline_.gpu.push_back(event);
    Action action{.kind = Kind::kLaunch,
                  .host_ns = host_ns,
                  .stream = stream,
                  .name = timeline_.names[event.name],
                  .traits = traits_of(event.name),
                  .gpu_kind = event.kind,
                  .gpu_ns = kernel.ns,
                  .bytes = static_cast<double>(event.bytes)};
    if (is_collective) {
      action.exchange = {collective_in(call.name).value_or(Collective::kSendRecv), call.dtype, 0,
                         static_cast<uint32_t>(call.ranks)};
      timeline_.exchanges.push_back({launch, action.exchange});
    }
    push(action);
    // The host stages pageable memory itself.
    if (action.traits.is_pageable_copy &&
        (call.kind == "download" || call.bytes > kStagedAtOnceBytes))
      push({Kind::kSync, 0, stream});
    close(launch);
  }

  uint32_t add_sync(std::string_view name, uint16_t stream) {
    const uint32_t call = open(name, HostKind::kCall);
    push({Kind::kSync, kEventHostNs, stream});
    close(call);
    return call;
  }

  /// They wait for the op that makes them, so that they lie inside it.
  void add_allocations() {
    for (const std::string_view description : std::exchange(allocations_, {})) {
      Allocation allocation{.time_ns = now(), .device = 0};
      for_each_member(description, [&](std::string_view key, std::string_view value) {
        const auto amount = static_cast<double>(logged_count(without_prefix(value, "-")));
        if (key == "Addr") allocation.address = static_cast<uint64_t>(amount);
        if (key == "Bytes") allocation.bytes = value.starts_with('-') ? -amount : amount;
        if (key == "Total Allocated") allocation.allocated_bytes = amount;
        if (key == "Total Reserved") allocation.reserved_bytes = static_cast<float>(amount);
      });
      timeline_.allocations.push_back(allocation);
    }
  }

  void describe(uint32_t event, const InputsText& inputs, std::string_view sequence) {
    if (!sequence.empty() && is_digit(sequence[0]))
      timeline_.host[event].sequence = static_cast<uint32_t>(logged_count(sequence));
    if (inputs.dims.empty()) return;
    std::string packed;
    pack_inputs(inputs, packed);
    timeline_.host[event].inputs = timeline_.inputs.intern(packed);
  }

  const KernelTraits& traits_of(StringId kernel) {
    const auto [traits, is_new] = traits_.try_emplace(kernel);
    return is_new ? traits->second = kernel_traits(timeline_.names[kernel]) : traits->second;
  }

  uint16_t stream_of(const LoggedEntry& entry) {
    const auto [number, is_new] = streams_.try_emplace(entry.stream, streams_.size());
    if (is_new) timeline_.streams.push_back({0, entry.stream});
    if (is_new) check_size(timeline_, SIZE_MAX);
    return number->second;
  }

  int64_t now() {
    moments_.push_back(actions_);
    return std::ssize(moments_) - 1;
  }
  uint32_t open(std::string_view name, HostKind kind) {
    HostEvent event{{now(), 0}};
    event.name = timeline_.names.intern(name);
    event.kind = kind;
    timeline_.host.push_back(event);
    return static_cast<uint32_t>(timeline_.host.size() - 1);
  }
  void close(uint32_t event) { timeline_.host[event].end_ns = now(); }
  void push(const Action& action) {
    program_.ops.back().actions.push_back(action);
    ++actions_;
  }
  void end_op(uint32_t event) {
    Op& op = program_.ops.back();
    if (op.actions.empty()) push({Kind::kGlue});
    op.name = event == kNone ? "the end of the step" : timeline_.name_of(event);
    op.host_event = event;
    op.work = op.measured_work = no_work_;
    program_.ops.emplace_back();
  }

  /// Each moment adds a nanosecond, so that events which take no time still nest.
  void set_times(const Graph& graph, const Schedule& schedule) {
    std::vector<double> host_ns{0};  // after so many actions
    GpuEvent* kernel = timeline_.gpu.begin();
    uint32_t node = 0;
    for (const Op& op : program_.ops) {
      for (const Action& action : op.actions) {
        host_ns.push_back(host_ns.back());
        for (; node < graph.size() && graph[node].action == &action; ++node) {
          const Schedule::Slot& slot = schedule.at(0, node);
          if (graph[node].lane == Lane::kHost) {
            host_ns.back() = slot.end_ns;
          } else if (action.kind == Kind::kLaunch) {
            kernel->start_ns += std::llround(slot.start_ns);
            kernel->end_ns = kernel->start_ns + std::llround(slot.end_ns - slot.start_ns);
            ++kernel;
          }
        }
      }
    }
    const auto set = [&](int64_t& moment) {
      moment += std::llround(host_ns[moments_[static_cast<size_t>(moment)]]);
    };
    for (Allocation& allocation : timeline_.allocations) set(allocation.time_ns);
    for (HostEvent& event : timeline_.host) {
      set(event.start_ns);
      set(event.end_ns);
    }
  }

  const OpLog& log_;
  Program program_;
  Timeline timeline_;
  std::shared_ptr<const Work> no_work_ = std::make_shared<Work>();
  int steps_ = 0;
  size_t actions_ = 0;
  std::vector<size_t> moments_;
  std::array<std::vector<uint32_t>, 2> scopes_;  // open Python frames, and open ops
  uint32_t loader_ = kNone;                      // the open scope that draws a batch
  std::vector<std::string_view> allocations_;
  std::map<int64_t, uint16_t> streams_;
  std::map<int64_t, uint32_t> events_;
  std::map<StringId, KernelTraits> traits_;
};

}  // namespace

Timeline replay_script(const OpLog& log, std::span<const LoggedStep> steps) {
  ScriptProgram script(log);
  for (const LoggedStep& step : steps) script.add(step);
  return std::move(script).replay();
}

namespace readers::op_log {
namespace {

bool recognises(const ReaderInput& input) {
  constexpr size_t kFirstFactsBytes = 256;
  return input.head.starts_with('{') &&
         contains(input.head.substr(0, kFirstFactsBytes), "\"op_log\":");
}

std::optional<Timeline> read(const ReaderInput& input) {
  const OpLog log(read_whole(input.source, memory_limit_bytes(input.settings)) +
                  std::string(scan::kPadding, '\0'));
  Timeline timeline = replay_script(log, log.steps);
  timeline.recording = log.envelope.recording;
  timeline.peak_allocated_bytes = timeline.recording->peak_allocated_bytes;
  if (!log.whole_run.empty())
    timeline.whole_run = std::make_shared<WholeRun>(read_whole_run(log.whole_run));
  timeline.devices = log.envelope.devices;
  timeline.world_size = log.envelope.world_size;
  timeline.rank = log.envelope.rank;
  check_size(timeline, memory_limit_bytes(input.settings));
  return timeline;
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace readers::op_log
}  // namespace ridgeline
