#include "frontends/trace/overheads.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "decode/timeline/lookup.h"

namespace ridgeline {
namespace {

/// Each release of PyTorch names its ranges differently, and with_stack adds Python's frames.
Overhead overhead_named(std::string_view name) {
  if (name.starts_with("Optimizer.step")) return Overhead::kOptimizingOnCpu;
  if (is_one_of(name, {"<built-in function collect>", "Python GC"}))
    return Overhead::kCollectingGarbage;
  if (name == "dynamo" || contains_any(name, {"compile_inner", "entire_frame_compile",
                                              "call_user_compiler", "compile_fx_inner"}))
    return Overhead::kCompiling;
  const bool saves = name.ends_with(": save")
                         ? contains_any(name, {"serialization.py", "state_dict_saver.py"})
                         : name.ends_with(": save_file") || name.ends_with(": save_pretrained");
  return saves ? Overhead::kSaving : Overhead::kNothing;
}

/// An optimiser on the CPU takes long, and may copy, but runs no kernel.
bool runs_on_cpu(const Workload& workload, Span optimizer) {
  constexpr double kMinNs = 1e6;
  if (optimizer.duration_ns() < kMinNs || workload.launched.empty()) return false;
  const Timeline& timeline = workload.timeline;
  const auto first_from = [&](int64_t time_ns) {
    return std::ranges::partition_point(workload.launched, [&](uint32_t index) {
      return launch_time_ns(timeline, timeline.gpu[index]) < time_ns;
    });
  };
  return std::none_of(first_from(optimizer.start_ns), first_from(optimizer.end_ns),
                      [&](uint32_t index) {
                        const OpClass op_class = workload.traits(timeline.gpu[index]).op_class;
                        return op_class != OpClass::kTransfer && op_class != OpClass::kCopy;
                      });
}

bool is_allocator_call(const Timeline& timeline, const HostEvent& event) {
  return (event.call == CallKind::kAllocate || event.call == CallKind::kFree) &&
         !contains(timeline.names[event.name], "Host");
}

/// PyTorch's allocator frees its blocks for two reasons. It is asked to, outside any op; or an op's
/// cudaMalloc has just failed.
Overhead reason_for_freeing(const Timeline& timeline) {
  if (!any_in(timeline.host, [](const HostEvent& event) { return event.call == CallKind::kFree; }))
    return Overhead::kNothing;
  double asked = 0;
  double forced = 0;
  bool has_ops = false;
  for (const Thread& thread : timeline.threads) {
    uint32_t failed_in = kNone;
    for (const uint32_t index : thread.events) {
      const HostEvent& event = timeline.host[index];
      has_ops |= event.kind == HostKind::kOp;
      if (event.call == CallKind::kLaunch || event.call == CallKind::kCopy) failed_in = kNone;
      if (!is_allocator_call(timeline, event)) continue;
      if (event.call == CallKind::kAllocate) {
        failed_in = event.parent;
      } else if (outermost_op(timeline, index) == kNone) {
        ++asked;
      } else if (event.parent == failed_in &&
                 !contains(timeline.name_of(failed_in), "convolution")) {
        ++forced;
      }
    }
  }
  if (!has_ops || asked + forced < 2) return Overhead::kNothing;
  return asked > forced ? Overhead::kEmptyingCache : Overhead::kRetryingAllocation;
}

/// What other streams wait for must stay, whatever it was part of.
void mark_whole(Op& op, Overhead overhead) {
  for (Action& action : op.actions) {
    if (action.kind != Action::Kind::kRecord && action.kind != Action::Kind::kStreamWait)
      action.overhead = overhead;
  }
}

/// The time that leads up to an op is its first actions. Overheads get their share of it.
void mark_lead_up(const Workload& workload, std::span<const OverheadSpan> overheads, Span gap,
                  Op& op) {
  const auto glue = std::ranges::find(op.actions, Action::Kind::kGlue, &Action::kind);
  if (glue == op.actions.end() || gap.duration_ns() <= 0) return;
  const std::span lead_up(op.actions.begin(), glue + 1);
  const double lead_up_ns = sum_over(lead_up, [](const Action& action) { return action.host_ns; });
  std::vector<Action> parts;
  double left = 1;
  for (const OverheadSpan& overhead : overheads_in(overheads, gap)) {
    if (is_of_allocator(overhead.overhead)) continue;
    const Span within{std::max(overhead.start_ns, gap.start_ns),
                      std::min(overhead.end_ns, gap.end_ns)};
    const double part = within.duration_ns() / gap.duration_ns();
    left -= part;
    parts.push_back({.kind = Action::Kind::kOwnWork,
                     .host_ns = part * lead_up_ns,
                     .origin = &workload.origins.filling(within),
                     .overhead = overhead.overhead});
  }
  if (parts.empty()) return;
  for (Action& action : lead_up) action.host_ns *= std::max(0.0, left);
  op.actions.insert(op.actions.begin(), parts.begin(), parts.end());
}

void mark_spans(const Workload& workload, std::span<const OverheadSpan> overheads, const Step& step,
                Program& program) {
  int64_t now_ns = step.host.start_ns;
  for (Op& op : program.ops) {
    if (op.host_event == kNone && &op != &program.ops.back()) continue;
    const Span own = op.host_event == kNone ? Span{step.host.end_ns, step.host.end_ns}
                                            : Span(workload.timeline.host[op.host_event]);
    const OverheadSpan* around = overhead_at(overheads, own.start_ns);
    if (around != nullptr && !is_of_allocator(around->overhead) && around->start_ns <= now_ns) {
      mark_whole(op, around->overhead);
    } else {
      if (around != nullptr && !is_of_allocator(around->overhead)) {
        for (Action& action : op.actions) {
          if (action.kind == Action::Kind::kLaunch || action.kind == Action::Kind::kSync)
            action.overhead = around->overhead;
        }
      }
      mark_lead_up(workload, overheads, {now_ns, own.start_ns}, op);
    }
    for (const OverheadSpan& call : overheads_in(overheads, own)) {
      if (!is_of_allocator(call.overhead)) continue;
      for (Action& action : op.actions) {
        if (action.kind == Action::Kind::kAllocate ||
            (action.kind == Action::Kind::kSync && action.overhead == Overhead::kNothing))
          action.overhead = call.overhead;
      }
      break;
    }
    now_ns = std::max(now_ns, own.end_ns);
  }
}

/// The gradients go to an optimiser on the CPU, and the weights come back.
void mark_optimizer_copies(Program& program) {
  if (!any_in(program.ops, [](const Op& op) { return op.has(Overhead::kOptimizingOnCpu); })) return;
  const auto backward = std::ranges::find(program.ops, Pass::kBackward, &Op::pass);
  bool has_begun = false;
  for (Op& op : std::span(backward, program.ops.end())) {
    has_begun |= op.has(Overhead::kOptimizingOnCpu);
    const bool awaits_gradients = !has_begun && op.called.empty() && !op.launches();
    const bool copies =
        op.work->op_class == OpClass::kTransfer && op.name != "aten::_local_scalar_dense";
    if (!copies && !awaits_gradients) continue;
    for (Action& action : op.actions) {
      if (action.kind == Action::Kind::kLaunch || action.kind == Action::Kind::kSync)
        action.overhead = Overhead::kOptimizingOnCpu;
    }
  }
}

/// The op that autograd's engine itself called, beside a node, on the way to this one; or "".
std::string_view called_by_engine(const Timeline& timeline, uint32_t event) {
  for (; event != kNone && timeline.host[event].parent != kNone;
       event = timeline.host[event].parent) {
    if (is_backward_node(timeline.name_of(timeline.host[event].parent)))
      return timeline.name_of(event);
  }
  return "";
}

/// In anomaly mode the engine tests each node's gradients, and reads the answer back.
void mark_nan_checks(const Timeline& timeline, Program& program) {
  constexpr size_t kMinChecks = 4;
  std::vector<Op*> checks;
  size_t tests = 0;
  size_t reads = 0;
  for (Op& op : program.ops) {
    if (op.pass != Pass::kBackward) continue;
    const std::string_view called =
        without_prefix(called_by_engine(timeline, op.host_event), "aten::");
    if (!is_one_of(called, {"isnan", "ne", "_is_any_true", "any", "item", "is_nonzero"})) continue;
    checks.push_back(&op);
    if (called == "isnan" || called == "ne") ++tests;
    if (op.name == "aten::_local_scalar_dense") ++reads;
  }
  if (std::min(tests, reads) < kMinChecks) return;
  for (Op* op : checks) mark_whole(*op, Overhead::kCheckingNans);
}

/// Only with deterministic algorithms does an empty tensor get values.
void mark_fills(const Timeline& timeline, Program& program) {
  for (Op& op : program.ops) {
    if (op.name != "aten::fill_" || op.host_event == kNone) continue;
    const uint32_t parent = timeline.host[op.host_event].parent;
    if (parent == kNone || !is_one_of(timeline.name_of(parent),
                                      {"aten::empty", "aten::empty_strided", "aten::resize_"}))
      continue;
    for (Action& action : op.actions) {
      if (action.kind == Action::Kind::kLaunch) action.overhead = Overhead::kFillingEmpty;
    }
  }
}

void note_parallelism(const Workload& workload, Program& program) {
  const Timeline& timeline = workload.timeline;
  const Span window{workload.steps.list.front().host.start_ns,
                    workload.steps.list.back().host.end_ns};
  double updates = 0;
  bool has_threads = false;
  for (const HostEvent& event : timeline.host) {
    if (event.kind == HostKind::kCall || !window.holds(event.start_ns)) continue;
    const std::string_view name = timeline.names[event.name];
    if (name.starts_with("Optimizer.step")) ++updates;
    has_threads |= name == "DataParallel.forward" || name == "ReduceAddCoalesced";
  }
  if (updates > 0 && workload.steps.source == StepSource::kProfilerStep)
    program.steps_per_update =
        std::max(1.0, std::round(static_cast<double>(workload.steps.list.size()) / updates));
  std::set<int64_t> devices;
  for (const Stream& stream : timeline.streams) devices.insert(stream.device);
  if (has_threads) program.threaded_gpus = static_cast<uint16_t>(devices.size());
}

}  // namespace

std::vector<OverheadSpan> find_overheads(const Workload& workload) {
  const Timeline& timeline = workload.timeline;
  if (!timeline.is_pytorch) return {};
  std::vector<Overhead> by_name(timeline.names.size());
  for (StringId name = 0; name < by_name.size(); ++name)
    by_name[name] = overhead_named(timeline.names[name]);
  // In a single step, allocations may be start-up's.
  const Overhead freeing =
      workload.steps.list.size() > 1 ? reason_for_freeing(timeline) : Overhead::kNothing;

  std::vector<OverheadSpan> found;
  for (uint32_t i = 0; i < timeline.host.size(); ++i) {
    const HostEvent& event = timeline.host[i];
    const Overhead overhead = is_allocator_call(timeline, event) ? freeing : by_name[event.name];
    if (overhead != Overhead::kNothing &&
        (overhead != Overhead::kOptimizingOnCpu || runs_on_cpu(workload, event)))
      found.push_back({event, overhead, i});
  }
  std::ranges::sort(found, {},
                    [](const Span& span) { return std::pair(span.start_ns, -span.end_ns); });
  std::vector<OverheadSpan> outermost;
  for (const OverheadSpan& span : found) {
    if (outermost.empty() || span.start_ns >= outermost.back().end_ns) outermost.push_back(span);
  }
  return outermost;
}

std::span<const OverheadSpan> overheads_in(std::span<const OverheadSpan> overheads, Span window) {
  const auto first = std::ranges::partition_point(
      overheads, [&](const Span& overhead) { return overhead.end_ns <= window.start_ns; });
  return {first, std::partition_point(first, overheads.end(), [&](const Span& overhead) {
            return overhead.start_ns < window.end_ns;
          })};
}

const OverheadSpan* overhead_at(std::span<const OverheadSpan> overheads, int64_t time_ns) {
  const std::span<const OverheadSpan> found = overheads_in(overheads, {time_ns, time_ns + 1});
  return found.empty() ? nullptr : found.data();
}

bool awaits(const HostEvent& call, const GpuEvent& event) {
  constexpr int64_t kClocksDifferNs = 10'000;
  return call.call != CallKind::kGraphLaunch && call.duration_ns() >= event.duration_ns() &&
         call.end_ns + kClocksDifferNs >= event.end_ns;
}

bool do_launches_block(const Timeline& timeline) {
  // A short kernel may end within any launch. Only one that outlasts a usual launch tells.
  constexpr double kTellingNs = 15'000;
  constexpr double kMinTelling = 4;
  constexpr double kNearlyAll = 0.9;
  double telling = 0;
  double awaited = 0;
  for (const GpuEvent& event : timeline.gpu) {
    if (event.kind != GpuKind::kKernel || event.launch == kNone || event.duration_ns() < kTellingNs)
      continue;
    ++telling;
    if (awaits(timeline.host[event.launch], event)) ++awaited;
  }
  return telling >= kMinTelling && awaited >= kNearlyAll * telling;
}

void note_overheads(const Workload& workload, std::span<const OverheadSpan> overheads,
                    const Step& step, Program& program) {
  mark_spans(workload, overheads, step, program);
  mark_optimizer_copies(program);
  mark_nan_checks(workload.timeline, program);
  mark_fills(workload.timeline, program);
  note_parallelism(workload, program);
}

}  // namespace ridgeline
