#include "fixes/model_graphs.h"

#include <fmt/core.h>

#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "fixes/captured_modules.h"
#include "fixes/update_graphs.h"
#include "job/editing.h"
#include "job/replanning.h"
#include "scenarios/sizes.h"

namespace ridgeline::fixes::cuda_graphs {
namespace {

constexpr double kPaddedShare = 1.2;  // with two lengths in each doubling

/// The script may keep a model's result, so that is copied out of the graph's memory.
Op copy_of_result(const Program& program, const Op& last) {
  const Operand result = last.work->writes[0];
  Op copy = new_op(program, last, "aten::clone", cast_work(result, result.dtype), 0);
  copy.actions[0].in_graph = true;
  return copy;
}

void scale_glue_to(Op& op, double total_ns) {
  const auto glue_ns = [](const Action& action) {
    return action.kind == Action::Kind::kGlue ? action.host_ns : 0;
  };
  const double cut = 1 - std::min(1.0, share(total_ns, sum_over(op.actions, glue_ns)));
  for (Action& action : op.actions) action.host_ns -= cut * glue_ns(action);
}

/// The backward pass stays on the thread that asks for it.
void stay_on_one_thread(Program& program) {
  uint16_t last = program.ops.front().thread;
  for (Op& op : program.ops) {
    if (std::exchange(last, op.thread) != op.thread && op.pass == Pass::kBackward)
      scale_glue_to(op, program.host_ns(kGraphReplayNs));
    op.thread = program.ops.front().thread;
  }
}

void put_in_graphs(Job& job, const CapturedModules& models) {
  Program& program = job.program;
  const double weights = tally(program, [](const Op& op) { return op.stores_gradient; }).ops;
  std::vector<Op> ops;
  const Op* last = nullptr;  // of the graph that is open
  std::vector<Op> recorded = std::move(program.ops);
  for (Op& op : recorded) {
    const bool ends_graph =
        last != nullptr && op.launches() && !keeps_gradient(op) &&
        (!models.run(op) || op.pass != last->pass || models.of(op) != models.of(*last));
    if (ends_graph && last->pass == Pass::kForward && job.machine.gpu &&
        !last->work->writes.empty())
      ops.push_back(copy_of_result(program, *last));
    if (ends_graph) last = nullptr;
    // The time before it went to freeing the node that made the gradient.
    if (keeps_gradient(op) && last != nullptr) scale_glue_to(op, program.host_ns(kGraphedWeightNs));
    if (models.run(op)) {
      const bool finds_size = op.has(Action::Kind::kSync) && !op.uploads();
      std::erase_if(op.actions, [&](const Action& action) {
        return action.kind == Action::Kind::kSync || action.kind == Action::Kind::kAllocate ||
               (finds_size && action.kind == Action::Kind::kLaunch);
      });
      for (Action& action : op.actions) {
        // The script's own Python may come just before the model's first op.
        if (action.kind != Action::Kind::kOwnWork || !action.is_timed) action.host_ns = 0;
        if (action.kind != Action::Kind::kLaunch) continue;
        action.in_graph = true;
        if (std::exchange(last, &op) == nullptr)
          action.host_ns = program.host_ns(kGraphedCallNs * models.of(op)->instances +
                                           weights * kGraphedWeightNs / models.count());
      }
      op.inner_host_ns = 0;
    }
    ops.push_back(op);
  }
  program.ops = std::move(ops);
}

/// The models' forward passes: on the host or on the GPU, whichever takes longer.
double forward_ns(const Program& program, const CapturedModules& models) {
  double host_ns = 0;
  double gpu_ns = 0;
  for (const Op& op : program.ops) {
    if (op.pass != Pass::kForward || !models.run(op)) continue;
    host_ns += op.host_ns();
    gpu_ns += op.gpu_ns();
  }
  return std::max(host_ns, gpu_ns);
}

}  // namespace

Outcome capture_models(Job& job) {
  const CapturedModules models(job.program);
  const auto is_eager = [&](const Op& op) {
    return models.run(op) && op.launches() && !op.is_in_graph();
  };
  const Tally eager = tally(job.program, is_eager);
  const Op* sync = models.obstacle();
  if (eager.ops <= 2 && sync != nullptr)
    return {
        Outcome::Status::kBlocked,
        fmt::format("the model waits for the GPU ({}), which cannot be captured: remove that first",
                    sync->place())};
  if (eager.ops <= 2) return nothing_to_do("the models use graphs already, or launch too little");
  const std::string whole =
      sync == nullptr
          ? "Each model's passes, clipping and the update are captured. The rest is eager."
          : fmt::format(
                "The model waits for the GPU ({}), so only its parts around that are captured.",
                sync->place());
  if (job.program.trains() && job.program.world_size > 1)
    return {Outcome::Status::kBlocked,
            "a distributed backward pass cannot be captured from outside"};
  const bool reads_tokens = any_in(
      job.program.ops, [](const Op& op) { return op.work->op_class == OpClass::kEmbedding; });
  if (job.program.shapes_vary && !reads_tokens)
    return {Outcome::Status::kBlocked,
            "shapes change from step to step: pad them to a few fixed sizes"};

  const double host_ns =
      sum_over(job.program.ops, [&](const Op& op) { return models.run(op) ? op.host_ns() : 0; });
  const double eager_ns = forward_ns(job.program, models);
  if (job.program.shapes_vary) scale_batch(job, kPaddedShare);
  put_in_graphs(job, models);
  capture_updates(job.program);
  stay_on_one_thread(job.program);
  // An evaluation or a rollout calls the same models, and gains as their forward passes do.
  const double saved = 1 - std::min(1.0, share(forward_ns(job.program, models), eager_ns));
  for (Pause& pause : job.program.pauses) {
    pause.ns -= saved * pause.model_ns;
    pause.model_ns *= 1 - saved;
  }
  return applied(
      fmt::format(
          "the host takes {} to launch the model's {}, and a graph launches them all at once",
          format_ms(host_ns / kNsPerMs), format_count(eager.ops, "op")),
      "ridgeline run --apply cuda-graphs -- ...  # or torch.cuda.make_graphed_callables(model, "
      "(batch,))",
      whole + (job.program.shapes_vary ? " Its batches are padded to a few lengths." : ""));
}

}  // namespace ridgeline::fixes::cuda_graphs
