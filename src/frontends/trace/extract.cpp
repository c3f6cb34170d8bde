#include "frontends/trace/extract.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "decode/timeline/inputs.h"
#include "decode/timeline/lookup.h"
#include "frontends/trace/marks.h"
#include "frontends/trace/overheads.h"
#include "frontends/trace/waits.h"
#include "machine/cost/constants.h"
#include "machine/cost/occupancy.h"

namespace ridgeline {
namespace {

using Kind = Action::Kind;

constexpr int64_t kUsualCallNs = 8000;  // of a call that would not have blocked
constexpr std::ptrdiff_t kLongQueue = 400;

class Extractor {
 public:
  /// With no `cost`, host times stay as recorded.
  Extractor(const Workload& workload, const Origins& origins, Span window,
            std::span<const uint32_t> events, const ProfilerCost* cost, const Gpu* gpu = nullptr)
      : workload_(workload),
        origins_(origins),
        timeline_(workload.timeline),
        window_(window),
        events_(events),
        waits_(workload, window, events),
        marks_(find_marks(workload, window, events)),
        cost_(cost),
        gpu_(gpu),
        now_ns_(window.start_ns),
        works_(workload.ops.variants.size()) {}

  const Waits& waits() const { return waits_; }

  Program extract() {
    program_.streams = static_cast<uint16_t>(timeline_.streams.size());
    program_.world_size = timeline_.world_size;
    program_.latencies = waits_.latencies();
    program_.optimizer = marks_.optimizer;
    program_.ops.reserve(marks_.list.size() + 2);
    number_events();
    add_unlaunched();
    for (const Mark& mark : marks_.list) add(mark);
    open_op(kNone, "the end of the step", program_.ops.empty() ? 0 : program_.ops.front().thread);
    push({Kind::kGlue, spend_until(std::min(window_.end_ns, marks_.host_end_ns))});
    relabel_closure();
    return std::move(program_);
  }

  /// A simulated script has its program already. This takes the window's ops from it, and gives
  /// them the pass and the work that the events show.
  Program take_from(const Program& script) {
    std::unordered_map<uint32_t, const OpCall*> calls;
    for (const uint32_t event : events_) {
      if (const OpCall* call = workload_.call_of(event)) calls[call->op] = call;
    }
    program_ = script;
    program_.world_size = timeline_.world_size;
    bool is_in_window = false;
    for (Op& op : std::exchange(program_.ops, {})) {
      const HostEvent* event = op.host_event == kNone ? nullptr : &timeline_.host[op.host_event];
      if (event != nullptr) is_in_window = window_.holds(event->start_ns);
      if (!is_in_window) continue;
      const Span since_last{now_ns_, event != nullptr ? event->end_ns : window_.end_ns};
      now_ns_ = since_last.end_ns;
      for (Action& action : op.actions) {
        if (action.kind == Kind::kOwnWork || action.kind == Kind::kLoad)
          action.origin = &workload_.origins.filling(since_last);
      }
      if (event != nullptr) note_surroundings(op, {event, timeline_.host.begin()});
      if (op.stores_gradient) op.work = op.measured_work = gradient_of(*event);
      if (const auto call = calls.find(op.host_event); call != calls.end() && op.launches())
        op.work = op.measured_work = work_of(*call->second);
      program_.ops.push_back(std::move(op));
    }
    if (program_.ops.empty()) open_op(kNone, "the end of the step", 0);
    relabel_closure();
    return std::move(program_);
  }

 private:
  /// The GPU event of the window that a wait for `producer` is a wait for, or kNone.
  uint32_t in_window(uint32_t producer) const {
    return producer == kNone || cost_ == nullptr ? producer : waits_.counterpart_of(producer);
  }

  /// An optimiser that is given a closure, as Lightning's are, runs the forward pass inside its
  /// step.
  void relabel_closure() {
    const auto in_pass = [](Pass pass) { return [pass](const Op& op) { return op.pass == pass; }; };
    const auto backward_end =
        std::find_if(program_.ops.rbegin(), program_.ops.rend(), in_pass(Pass::kBackward)).base();
    if (std::none_of(backward_end, program_.ops.end(), in_pass(Pass::kOptimizer))) return;
    for (auto op = program_.ops.begin(); op != backward_end; ++op) {
      if (op->pass == Pass::kOptimizer && op->work->op_class != OpClass::kOptimizer)
        op->pass = Pass::kForward;
    }
  }

  void number_events() {
    const auto number = [&](uint32_t producer) {
      if (in_window(producer) != kNone &&
          event_ids_.try_emplace(in_window(producer), program_.events).second) {
        ++program_.events;
      }
    };
    for (const uint32_t event : events_) {
      for (const uint32_t producer : waits_.producers_of(event)) number(producer);
    }
    for (const Mark& mark : marks_.list) {
      const HostEvent& call = timeline_.host[mark.host_event];
      if (call.call == CallKind::kEventSync) number(waits_.awaited_by(call));
    }
  }

  /// The host's time from now until then. A long stretch of the job's own work is added apart.
  double spend_until(int64_t time_ns) {
    const Span span{now_ns_, std::max(now_ns_, time_ns)};
    now_ns_ = span.end_ns;
    if (cost_ == nullptr) return span.duration_ns();
    Recorded events = marks_.recorded_in(span);
    events.calls = std::max(events.calls, 1.0);  // the edges of the calls on either side
    const RealTime real = cost_->real_time(span.duration_ns(), events, program_.ops.back());
    if (real.own_work_ns > 0)
      push(
          {.kind = Kind::kOwnWork, .host_ns = real.own_work_ns, .origin = &origins_.filling(span)});
    return real.dispatch_ns;
  }
  void skip_until(int64_t time_ns) { now_ns_ = std::max(now_ns_, time_ns); }
  void push(const Action& action) { program_.ops.back().actions.push_back(action); }

  void open_op(uint32_t host_event, std::string_view name, uint16_t thread) {
    Op op{.name = name,
          .work = no_work_,
          .measured_work = no_work_,
          .host_event = host_event,
          .thread = thread};
    if (host_event != kNone)
      note_surroundings(op, {&timeline_.host[host_event], timeline_.host.begin()});
    op.actions.reserve(2);  // its glue and a launch
    program_.ops.push_back(std::move(op));
  }

  void note_surroundings(Op& op, ShapeSource origin) const {
    for (const HostEvent* at = origin.op;; at = &origin.events[at->parent]) {
      const std::string_view around = timeline_.names[at->name];
      if (op.sequence == kNone) op.sequence = at->sequence;
      if (is_backward_node(around)) op.pass = Pass::kBackward;
      if (around.starts_with("Optimizer.step") && op.pass == Pass::kForward)
        op.pass = Pass::kOptimizer;
      op.is_compiled |= contains_any(around, {"Compiled", "triton_"});
      if (at->parent == kNone) return;
    }
  }

  /// Continues the op that `mark` belongs to, or opens it, with the glue that leads up to it.
  void enter_op(const Mark& mark) {
    const HostEvent& event = timeline_.host[mark.host_event];
    uint32_t owner = mark.host_event;
    if (!mark.gpu_events.empty() && timeline_.gpu[mark.gpu_events[0]].op != kNone) {
      owner = timeline_.gpu[mark.gpu_events[0]].op;
    } else if (event.kind == HostKind::kCall && event.parent != kNone &&
               timeline_.host[event.parent].kind == HostKind::kOp) {
      owner = event.parent;
    }
    if (!program_.ops.empty() && program_.ops.back().host_event == owner) return;
    open_op(owner, timeline_.name_of(owner), event.thread);
    push({Kind::kGlue, spend_until(timeline_.host[owner].start_ns)});
  }

  void add(const Mark& mark) {
    enter_op(mark);
    const HostEvent& event = timeline_.host[mark.host_event];
    switch (mark.kind) {
      case Mark::Kind::kLaunch: return add_launch(event, mark.gpu_events);
      case Mark::Kind::kSync: return add_sync(event);
      case Mark::Kind::kAllocate: return add_allocation(event);
      case Mark::Kind::kLoad: return add_load(event);
      case Mark::Kind::kStoreGradient: return add_gradient(event);
    }
  }

  void add_kernel(uint32_t index, double host_ns) {
    const GpuEvent& event = timeline_.gpu[index];
    for (const uint32_t producer : waits_.producers_of(index)) {
      if (in_window(producer) == kNone) continue;
      push({Kind::kStreamWait, 0, event.stream, event_ids_.at(in_window(producer))});
    }
    // With nothing else running, a stall outside a graph is the profiler's own.
    const double stall_ns = waits_.stall_ns(index);
    const bool is_hidden_work = waits_.hides_work(index);
    if (stall_ns > 0 && !marks_.list.empty() &&
        (cost_ == nullptr || is_hidden_work || runs_beside_another(index))) {
      push({.kind = Kind::kStall,
            .host_ns = std::exchange(host_ns, std::min(host_ns, 1.0)),
            .stream = event.stream,
            .in_graph = is_hidden_work,
            .gpu_ns = stall_ns});
    }
    const CollectiveCall* collective = workload_.collective_of(index);
    push({.kind = Kind::kLaunch,
          .host_ns = host_ns,
          .stream = event.stream,
          .name = timeline_.names[event.name],
          .traits = workload_.traits(event),
          .in_graph = workload_.is_in_graph(event),
          .gpu_kind = event.kind,
          .gpu_ns =
              std::max(0.0, waits_.own_time_ns(index) -
                                (gpu_ == nullptr
                                     ? 0
                                     : tracing_cost_ns(event.shape(), event.duration_ns(), *gpu_))),
          .bytes = collective != nullptr ? collective->bytes : static_cast<double>(event.bytes),
          .exchange = collective != nullptr ? collective->exchange : Exchange(),
          .gap_ns = cost_ == nullptr ? waits_.mean_gap_ns(event.name) : std::nullopt});
    if (const auto id = event_ids_.find(index); id != event_ids_.end()) {
      push({Kind::kRecord, 0, event.stream, id->second});
    }
  }

  void add_launch(const HostEvent& call, std::span<const uint32_t> events) {
    const GpuEvent& first = timeline_.gpu[events[0]];
    attach_work(events[0]);
    // Long calls hand their work over before they return.
    const auto handed_over_ns = first.start_ns - static_cast<int64_t>(program_.latencies.launch_ns);
    const bool outlasts_start =
        call.end_ns > first.start_ns && call.end_ns > call.start_ns + 3 * kUsualCallNs;
    const bool copies_in_call = workload_.traits(first).op_class == OpClass::kTransfer &&
                                (call.end_ns >= first.end_ns || outlasts_start) &&
                                !is_pinned_copy(first);
    const bool blocked =
        (copies_in_call && !was_stream_idle(events[0], call)) || met_full_queue(call, events[0]);
    const int64_t issued_ns = std::clamp(blocked ? call.start_ns + kUsualCallNs : handed_over_ns,
                                         call.start_ns, call.end_ns);

    double host_ns = 0;
    if (call.call == CallKind::kGraphLaunch && cost_ != nullptr) {
      // CUPTI instruments every node of a graph at each launch, for hundreds of us.
      host_ns = spend_until(call.start_ns) + kGraphLaunchNs * cost_->host_slowness();
      skip_until(call.end_ns);
    } else {
      host_ns = spend_until(issued_ns);
    }
    for (const uint32_t event : events) {
      if (call.call == CallKind::kGraphLaunch || is_recovered(event)) set_apart(event);
      add_kernel(event, event == events[0] ? std::max(host_ns, 1.0) : 0);
    }
    if (workload_.launches_block && !copies_in_call && awaits(call, first)) {
      push({.kind = Kind::kSync, .stream = first.stream, .overhead = Overhead::kBlocking});
      return skip_until(cost_ != nullptr ? call.end_ns
                                         : first.end_ns + int64_t(program_.latencies.wake_ns));
    }
    if (copies_in_call) push({Kind::kSync, 0, first.stream});
    if (copies_in_call || blocked)
      skip_until(std::min(call.end_ns, first.end_ns + int64_t(program_.latencies.wake_ns)));
  }

  bool is_recovered(uint32_t event) const {
    return workload_.call_of(event) != nullptr && workload_.call_of(event)->op == kNone;
  }

  /// The kernels of a call whose shapes were recovered are an op of their own.
  void set_apart(uint32_t event) {
    const Op& last = program_.ops.back();
    const OpCall* call = is_recovered(event) ? workload_.call_of(event) : nullptr;
    const bool continues = call == nullptr ? !last.work->is_modelled() : call == last_recovered_;
    last_recovered_ = call;
    if (continues) return;
    if (call == nullptr)
      return open_op(last.host_event, timeline_.names[timeline_.gpu[event].name], last.thread);
    const OpVariant& variant = workload_.ops.variants[call->variant];
    open_op(last.host_event, variant.role.empty() ? timeline_.names[variant.name] : variant.role,
            last.thread);
    Op& op = program_.ops.back();
    op.work = op.measured_work = work_of(*call);
    const auto origin = workload_.ops.shape_sources.find(workload_.ops.call_of_event[event]);
    if (origin != workload_.ops.shape_sources.end()) note_surroundings(op, origin->second);
  }

  const std::shared_ptr<const Work>& work_of(const OpCall& call) {
    std::shared_ptr<const Work>& work = works_[call.variant];
    if (!work) work = std::make_shared<Work>(workload_.ops.variants[call.variant].work);
    return work;
  }

  bool runs_beside_another(uint32_t event) const {
    const std::span earlier(&timeline_.gpu[event] - std::min(event, 64U), &timeline_.gpu[event]);
    return any_in(earlier,
                  [&](const Span& other) { return other.end_ns > timeline_.gpu[event].start_ns; });
  }

  /// These are asynchronous, however soon they happen to end.
  bool is_pinned_copy(const GpuEvent& copy) const {
    const HostEvent& call = timeline_.host[copy.launch];
    return contains(timeline_.names[copy.name], "Pinned") &&
           contains(timeline_.names[call.name], "Async");
  }

  /// How many events the GPU had yet to start, up to this one, when the call began.
  std::ptrdiff_t backlog(uint32_t event, const HostEvent& call) const {
    const GpuEvent* running =
        std::partition_point(timeline_.gpu.begin(), timeline_.gpu.end(),
                             [&](const Span& e) { return e.start_ns <= call.start_ns; });
    return &timeline_.gpu[event] - running;
  }
  bool met_full_queue(const HostEvent& call, uint32_t event) const {
    return call.end_ns - call.start_ns > 3 * kUsualCallNs && backlog(event, call) > kLongQueue;
  }
  bool was_stream_idle(uint32_t event, const HostEvent& call) const {
    return backlog(event, call) <= 0 &&
           (event == 0 || timeline_.gpu[event - 1].end_ns <= call.start_ns);
  }

  void attach_work(uint32_t event) {
    const OpCall* call = workload_.call_of(event);
    if (call == nullptr || call->op == kNone) return;
    // An op that another interrupts comes in parts. Its work goes with the first.
    if (!attached_.insert(call->op).second) return;
    program_.ops.back().work = program_.ops.back().measured_work = work_of(*call);
  }

  void add_sync(const HostEvent& call) {
    const uint32_t awaited = waits_.awaited_by(call);
    push({Kind::kGlue, spend_until(call.start_ns)});
    Action sync{Kind::kSync, 0, kEveryStream};
    if (call.call == CallKind::kEventSync && in_window(awaited) != kNone) {
      sync.event = event_ids_.at(in_window(awaited));
    } else if (call.call == CallKind::kStreamSync && awaited != kNone) {
      sync.stream = timeline_.gpu[awaited].stream;
    } else if (call.call == CallKind::kEventSync) {
      sync.kind = Kind::kGlue;
    }
    // The wait may have been for work that was not recorded. As recorded, all beyond the known wait
    // is host time, and goes to the next action.
    if (cost_ != nullptr && call.call != CallKind::kFree) skip_until(call.end_ns - kUsualCallNs);
    if (awaited != kNone) {
      skip_until(std::min(call.end_ns,
                          timeline_.gpu[awaited].end_ns + int64_t(program_.latencies.wake_ns)));
    }
    push(sync);
  }

  void add_allocation(const HostEvent& call) {
    if (call.call == CallKind::kFree && waits_.awaited_by(call) != kNone)
      add_sync(call);  // it drains the GPU
    push({Kind::kGlue, spend_until(call.start_ns)});
    push({Kind::kAllocate, Span{std::min(now_ns_, call.end_ns), call.end_ns}.duration_ns()});
    skip_until(call.end_ns);
  }

  void add_load(const HostEvent& load) {
    const Span span{std::min(now_ns_, load.end_ns), load.end_ns};
    skip_until(span.end_ns);
    push({Kind::kLoad, cost_ == nullptr
                           ? span.duration_ns()
                           : cost_->real_loader_ns(span.duration_ns(), marks_.recorded_in(span))});
    program_.ops.back().actions.back().origin = &origins_.filling(span);
    program_.loader.has_workers |= contains(timeline_.names[load.name], "MultiProcessing");
  }

  void add_gradient(const HostEvent& store) {
    push({Kind::kGlue, spend_until(store.end_ns)});
    Op& op = program_.ops.back();
    op.stores_gradient = true;
    op.work = op.measured_work = gradient_of(store);
  }

  const std::shared_ptr<const Work>& gradient_of(const HostEvent& store) {
    std::shared_ptr<const Work>& work = gradients_[store.inputs];
    if (!work) {
      Work gradient;
      for (const Argument& argument : unpack_inputs(timeline_.inputs[store.inputs])) {
        for (const Tensor& tensor : argument.tensors) gradient.writes.push_back(weight_of(tensor));
      }
      work = std::make_shared<Work>(gradient);
    }
    return work;
  }

  /// Events with no launch were queued before the window opened.
  void add_unlaunched() {
    for (const uint32_t index : events_) {
      const GpuEvent& event = timeline_.gpu[index];
      if (event.launch != kNone) continue;
      if (program_.ops.empty()) open_op(kNone, "(launched before the trace)", 0);
      // With no launches at all, the starts are all that is known of the host.
      const int64_t issued_ns = marks_.list.empty() ? event.start_ns : now_ns_;
      add_kernel(index, Span{std::exchange(now_ns_, issued_ns), issued_ns}.duration_ns());
    }
  }

  const Workload& workload_;
  const Origins& origins_;
  const Timeline& timeline_;
  Span window_;
  std::span<const uint32_t> events_;
  Waits waits_;
  Marks marks_;
  const ProfilerCost* cost_;
  const Gpu* gpu_;

  Program program_;
  int64_t now_ns_;
  std::unordered_map<uint32_t, uint32_t> event_ids_;  // by the GPU event that they follow
  std::unordered_set<uint32_t> attached_;
  const OpCall* last_recovered_ = nullptr;
  std::vector<std::shared_ptr<const Work>> works_;  // by variant
  std::unordered_map<StringId, std::shared_ptr<const Work>> gradients_;
  std::shared_ptr<const Work> no_work_ = std::make_shared<Work>();
};

}  // namespace

Program extract_real_step(const Workload& workload, const Origins& origins, const Step& step,
                          const Machine& machine) {
  const Constants& constants = machine.constants;
  const ProfilerCost cost(workload.timeline, step.host, constants);
  Extractor extractor(workload, origins, step.host, step.gpu_events, &cost,
                      machine.gpu ? &*machine.gpu : nullptr);
  const Program* script = workload.timeline.program.get();
  Program program = script != nullptr ? extractor.take_from(*script) : extractor.extract();
  program.serving.batch = step.batch;
  if (workload.served.is_server()) program.serving.engine = workload.served.engine;
  program.host_slowness = cost.host_slowness();
  program.backward_host_factor = constants.backward_host_factor;
  const double gap_ns = script != nullptr
                            ? kKernelGapNs
                            : extractor.waits().usual_kernel_gap_ns() * constants.kernel_gap_share;
  program.latencies = {kLaunchLatencyNs, gap_ns, constants.graph_gap_ns, kWakeNs};
  return program;
}

Program extract_recording(const Workload& workload) {
  const Timeline& timeline = workload.timeline;
  std::vector<uint32_t> events;
  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    if (timeline.gpu[i].launch == kNone && workload.is_on_device(timeline.gpu[i]))
      events.push_back(i);
  }
  for (const uint32_t event : workload.launched) {
    if (timeline.gpu[event].launch != kNone) events.push_back(event);
  }
  return Extractor(workload, workload.origins, whole_span(timeline), events, nullptr).extract();
}

}  // namespace ridgeline
