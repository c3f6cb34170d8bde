#include "predict/parallel/scale_out.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "job/editing.h"
#include "job/gradients.h"
#include "predict/parallel/schedule.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr double kUsualLayers = 32;  // of a model whose shapes were not recorded
constexpr std::string_view kContention = "kernels slowed by collectives";
constexpr std::string_view kStragglers = "waiting for the slowest GPU";

bool communicates(const Action& action) {
  return action.traits.op_class == OpClass::kCommunication;
}

/// Communication that holds the main stream before `place`. The host runs on, and so hides it if
/// the GPU would have been idle anyway.
void hold_gpu(Program& program, size_t place, std::string_view name, double time_ns) {
  if (time_ns <= 0) return;
  Op op = collective_op(program.ops[place - 1], {Collective::kSendRecv}, 0, time_ns,
                        program.main_stream());
  op.name = op.actions[0].name = name;
  op.actions[0].gap_ns = 0;
  program.ops.insert(program.ops.begin() + static_cast<ptrdiff_t>(place), std::move(op));
}

/// Spreads communication through the backward pass, as its gradients become ready.
void expose(Program& program, double time_ns) {
  constexpr size_t kParts = 8;
  std::vector<size_t> places;
  for (size_t i = 0; i < program.ops.size(); ++i) {
    if (program.ops[i].pass == Pass::kBackward) places.push_back(i + 1);
  }
  if (places.empty()) places = {program.ops.size()};
  for (size_t part = kParts; part > 0; --part)
    hold_gpu(program, places[(places.size() * part - 1) / kParts], "exposed communication",
             time_ns / kParts);
}

/// A wait for other GPUs, which holds the host too.
void wait_for_peers(Program& program, std::string_view name, double time_ns) {
  if (time_ns <= 0) return;
  hold_gpu(program, program.ops.size(), name, time_ns);
  program.ops.back().actions[0].activity = std::make_shared<Activity>();  // the chip idles
  program.ops.back().actions.push_back({Action::Kind::kGlue, time_ns});
}

double steady_step_ns(const Program& program, const Machine& machine) {
  return Replay(program, machine).schedule().step_ns();
}

/// Collectives of all the recorded ranks keep their measured time, times what the model gives for
/// the new group.
void regroup(Program& program, const Layout& layout, const Platform& platform) {
  const EngineKernels kernels = platform.kernels();
  const Group recorded = group_on(usual_cluster(*platform.machine.gpu), program.world_size);
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      if (!communicates(action) || action.exchange.ranks != program.world_size ||
          program.world_size < 2 || action.exchange.group == kTensorGroup)
        continue;
      const double bytes = action.bytes > 0 ? action.bytes : kUsualBucketBytes;
      action.gpu_ns *=
          kernels.collective_ns(action.exchange.op, bytes, layout.data_group(platform.cluster)) /
          kernels.collective_ns(action.exchange.op, bytes, recorded);
      action.uncertainty = kBlindUncertainty;
    }
  }
}

void check_layout(const Program& program, double layers, double gradient_bytes,
                  const Layout& layout) {
  const bool has_backward =
      any_in(program.ops, [](const Op& op) { return op.pass == Pass::kBackward; });
  if (layout.zero > 0 && !has_backward)
    throw Error(
        "sharding is predicted only for training, and this step has no backward pass. Leave out "
        "--sharded.");
  if (layout.replicas() > 1 && has_backward && gradient_bytes == 0)
    throw Error(
        "the size of the gradients is unknown. Record with record_shapes=True and no graphs.");
  if (layout.pipeline > 1 && layers == 0)
    throw Error(
        "a pipeline needs the shapes of the model's layers. Record with record_shapes=True and no "
        "graphs, or give --model.");
  if (layout.pipeline > std::max(1.0, layers))
    throw Error(fmt::format(
        "a pipeline of {:.0f} stages needs as many layers, and the step has {:.0f}. Give fewer.",
        layout.pipeline, layers));
}

/// Makes the program that of the mean GPU: its share of each microbatch, and of the update.
void take_share(Program& program, double layers, const Layout& layout) {
  const double ops = static_cast<double>(
      std::ranges::count_if(program.ops, [](const Op& op) { return op.pass != Pass::kOptimizer; }));
  const double hooks_ns = program.host_ns(sharding_host_ns(layers, layout));
  for (Op& op : program.ops) {
    if (op.pass != Pass::kOptimizer && hooks_ns > 0)
      op.actions.push_back({Action::Kind::kGlue, hooks_ns / ops});
    repeat(op, 1 / layout.pipeline);
    for (Action& action : op.actions)
      action.repeats /= op.pass == Pass::kOptimizer ? layout.shard_gpus : 1;
  }
  const std::vector<Op> earlier = repeated_passes(program, layout.microbatches - 1);
  program.ops.insert(program.ops.begin(), earlier.begin(), earlier.end());
  program.loader.period_ns *= layout.microbatches;
}

}  // namespace

Platform platform_of(const Job& job, const Cluster& cluster) {
  return {job.machine, cluster, job.program.serving.engine.empty() ? Engine::kFsdp : Engine::kVllm};
}

std::optional<MemoryUse> scale_out(Job& job, double layers, const MemoryUse& memory,
                                   const Layout& layout, const Platform& platform) {
  Program& program = job.program;
  std::erase_if(program.ops, [](const Op& op) {
    return is_one_of(op.name, {kContention, kStragglers});
  });
  Reductions recorded = find_reductions(program);
  const bool is_data_parallel = layout.replicas() == layout.gpus && layout.microbatches == 1;
  const bool is_sharded = program.world_size > 1 && !recorded.launches.empty() &&
                          recorded.launches[0]->exchange.op == Collective::kReduceScatter;
  if (is_sharded && !is_data_parallel)
    throw Error(
        "this job shards its state already, so only its number of GPUs can change. For another "
        "layout, record it on one GPU, or use `ridgeline plan train`.");
  if (is_sharded ||
      (!recorded.launches.empty() && layout.gpus > 1 && is_data_parallel && layout.zero == 0)) {
    regroup(program, layout, platform);
    const double added_share =
        straggling(layout.gpus, platform.costs) - straggling(program.world_size, platform.costs);
    job.facts.is_recorded
        ? wait_for_peers(program, kStragglers, added_share * steady_step_ns(program, job.machine))
        : add_unrecorded_waits(program, job.machine, layout.gpus);
    // Nothing shows how much of a sharded job's memory is in its shards.
    return is_sharded && layout.gpus != program.world_size ? std::nullopt : std::optional(memory);
  }

  const double bytes = gradient_bytes(program) > 0 ? gradient_bytes(program) : recorded.bytes;
  check_layout(program, layers, bytes, layout);
  remove_reductions(program, recorded);
  regroup(program, layout, platform);
  const Microbatch microbatch =
      microbatch_of(job, layers > 0 ? layers : kUsualLayers, memory, bytes);
  const ParallelStep step = schedule_step(microbatch, layout, platform);
  take_share(program, microbatch.layers, layout);
  expose(program, step.exposed_ms * kNsPerMs);
  // The replay knows better than the schedule how this host holds its GPU back, so the waits are
  // taken in proportion to it.
  const double waits_ms = step.time.bubble_ms + step.straggling_ms;
  const double ns_per_ms = share(steady_step_ns(program, job.machine), step.total_ms() - waits_ms);
  wait_for_peers(program, "pipeline bubble", step.time.bubble_ms * ns_per_ms);
  wait_for_peers(program, kStragglers, step.straggling_ms * ns_per_ms);
  return peak_memory(microbatch, layout, platform);
}

void add_unrecorded_waits(Program& program, const Machine& machine, double gpus) {
  const EngineCosts costs = costs_of(Engine::kFsdp);
  const uint16_t main = program.main_stream();
  double slowed_ns = 0;
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    double kernels_ns = 0;
    double collectives_ns = 0;
    for (const Op& op : program.ops) {
      for (const Action& action : op.actions) {
        if (op.pass != pass) continue;
        (communicates(action) && action.stream != main ? collectives_ns : kernels_ns) +=
            action.repeats * action.gpu_ns;
      }
    }
    if (collectives_ns > 0) slowed_ns += contention_ns(kernels_ns, collectives_ns, costs);
  }
  hold_gpu(program, program.ops.size(), kContention, slowed_ns);
  if (program.trains())
    wait_for_peers(program, kStragglers,
                   straggling(gpus, costs) * steady_step_ns(program, machine));
}

}  // namespace ridgeline
