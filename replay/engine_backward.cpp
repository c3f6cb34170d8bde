// The engine above autograd: it records a backward pass that recurs, and then does its work alone.
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include "engine.h"
#include "interception.h"

namespace ridgeline::replay {

void Engine::on_backward(BackwardCall& call) {
  if (!is_main_thread_ && !is_abandoned_) {
    const std::lock_guard lock(plan_mutex_);
    has_backward_on_other_threads_ = true;
  }
  const std::optional<c10::Device> device = device_for_plans();
  if (!device) return call.run();
  std::optional<BackwardGraph> graph = call.read(*device);
  if (!graph) {
    passes_.note_unreadable();
    return call.run();
  }
  append(graph->words, settings_.number());
  ThreadMode::now().describe(graph->words);
  if (const BackwardPlan* plan = passes_.plan_for(graph->words)) {
    if (const std::lock_guard lock(plan_mutex_); !has_backward_on_other_threads_) {
      call.release();
      return replay_backward(*plan, std::move(*graph), *device);
    }
  } else if (passes_.is_due(graph->words)) {
    return record_backward(call, std::move(*graph), *device);
  }
  graph.reset();
  // The pass is cut into the stretches that its plan will have.
  settle();
  call.run();
  settle();
}

/// Nothing unless every op of the pass would come to the engine, and nobody else would see it.
std::optional<c10::Device> Engine::device_for_plans() {
  if (!is_on_duty() || has_backward_on_other_threads_ || is_in_backward() ||
      OwnWork::is_under_way() || !is_thread_intercepted() || !ThreadMode::is_ordinary() ||
      c10::AutogradState::get_tls_state().get_multithreading_enabled() || at::hasCallbacks() ||
      !stretch_)
    return std::nullopt;
  const OwnWork own;  // asking for the stream trips a wire
  if (!stretch_->device()->is_on_default_stream() || !passes_.is_worth_reading())
    return std::nullopt;
  return stretch_->device()->id();
}

void Engine::record_backward(BackwardCall& call, BackwardGraph graph, c10::Device device) {
  BackwardRecorder recorder(graph, device);
  graph.inputs.clear();
  const auto record_by = [&](BackwardRecorder* chosen) {
    const Turn turn = take_turn();
    const auto handed_over = c10::make_scope_exit([&] { recorder_ = chosen; });
    settle_in_turn();
  };
  try {
    record_by(&recorder);
    call.run();
  } catch (...) {
    record_by(nullptr);
    throw;
  }
  record_by(nullptr);
  std::optional<BackwardPlan> plan = recorder.finish();
  if (plan && !is_stopped_) passes_.add(std::move(graph.words), std::move(*plan));
}

void Engine::replay_backward(const BackwardPlan& plan, BackwardGraph graph, c10::Device device) {
  const c10::DeviceGuard on_device(device);
  settle();
  const auto launch = [&](Tape::Node& end, std::vector<Slot> slots) {
    const Turn turn = take_turn();
    stretch_->owe(end, std::move(slots));
    is_owing_ = true;
    settle_in_turn();
  };
  plan.run(std::move(graph), launch, [&](const at::Tensor& tensor, c10::ScalarType dtype) {
    return upload_now(tensor, dtype, /*blocks=*/true);
  });
  const Turn turn = take_turn();
  tally_.eager += plan.eager_ops;
  ++tally_.planned_passes;
}

}  // namespace ridgeline::replay
