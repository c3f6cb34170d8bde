// A recording corrects two things: how long the kernels take, and how long the host does. The
// plan's own model is asked for the recorded step, on the recorded GPU, and scaled until it agrees.

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "frontends/config/transformer_job.h"
#include "machine/cost/power.h"
#include "machine/simulator/replayed_step.h"
#include "ridgeline/error.h"
#include "search/plan/plans.h"
#include "search/plan/replica.h"
#include "search/plan/training_step.h"

namespace ridgeline {
namespace {

[[noreturn]] void refuse_recording(const Job& recorded, std::string_view why) {
  throw Error(fmt::format("{}: it cannot calibrate this plan: {}.", recorded.facts.path, why));
}

Platform recorded_platform(const PlanRequest& request, const Job& recorded) {
  if (!recorded.machine.gpu) refuse_recording(recorded, "its GPU is not in the catalogue");
  Platform platform = request.options[0].platform;
  platform.machine = {with_watts(*recorded.machine.gpu, recorded.machine.family())};
  platform.cluster = usual_cluster(*recorded.machine.gpu);
  return platform;
}

/// The rows of each forward matmul that takes the model's width to its feed-forward layer's.
std::vector<double> feed_forward_rows(const Program& program, const Transformer& model) {
  std::vector<double> rows;
  for (const Op& op : program.ops) {
    const Matmul& matmul = op.work->matmul;
    if (op.pass == Pass::kForward && op.is(OpClass::kGemm) && matmul.k == model.ffn &&
        matmul.n == model.hidden)
      rows.push_back(matmul.m);
  }
  return rows;
}

double kernels_ms(const TimeSplit& time) {
  return time.compute_ms + time.memory_ms + time.other_kernels_ms;
}

}  // namespace

void calibrate(ServingRequest& request, const Job& recorded) {
  constexpr double kBusyShare = 0.8;  // of a step, under which the host sets the pace
  const std::optional<ServedBatch>& batch = recorded.program.serving.batch;
  if (!batch || batch->decoding == 0 || batch->decoding != batch->requests)
    refuse_recording(recorded, "it has no steps that only decode. Record a server, or generate");
  if (recorded.facts.has_shapes && recorded.program.serving.engine.empty() &&
      request.model.experts == 1 && feed_forward_rows(recorded.program, request.model).empty())
    refuse_recording(recorded, "its layers are not those of --model");
  const Platform platform = recorded_platform(request, recorded);
  const Replay real(recorded.program, recorded.machine);
  const TimeSplit time = split_time(real);
  const double ways = time.communication_ms > 0 ? std::max(1U, recorded.program.world_size) : 1;

  ServingRequest as_recorded = request;
  as_recorded.draft_tokens = 0;
  Transformer model = request.model;
  model.quantisation = request.precisions[0].quantisation;
  TransformerStep step = Replica(as_recorded, platform, request.precisions[0], {ways, ways})
                             .step_of(batch->decoding, 0);
  if (batch->cached_tokens > 0) step.piggybacked.length = batch->cached_tokens / batch->requests;
  const Job modelled = job_of(blocks_of(model, step), step, platform);
  const double kernel_scale =
      kernels_ms(time) / kernels_ms(split_time(Replay(modelled.program, modelled.machine)));

  const bool waits_for_host = time.busy_ms() < kBusyShare * real.step_ms();
  const EngineCosts& usual = platform.costs;
  const double gap_scale =
      time.idle_ms * kNsPerMs / (usual.scheduling_ns + batch->requests * usual.bookkeeping_ns);
  for (GpuOption& option : request.options) {
    option.platform.kernel_scale = kernel_scale;
    if (waits_for_host) option.platform.min_pass_ns = real.step_ms() * kNsPerMs;
    option.platform.costs.scheduling_ns *= waits_for_host ? 1 : gap_scale;
    option.platform.costs.bookkeeping_ns *= waits_for_host ? 1 : gap_scale;
  }
  request.assumptions.push_back(
      fmt::format("As in {}, which is taken to have {} weights, kernels take {:.2f} times the "
                  "model's time, and {}.",
                  recorded.facts.path, request.precisions[0].name, kernel_scale,
                  waits_for_host ? "the host needs " + format_ms(real.step_ms()) + " for a pass"
                                 : "the GPU waits " + format_ms(time.idle_ms) + " between passes"));
}

void calibrate(TrainingRequest& request, const Job& recorded) {
  const Program& program = recorded.program;
  if (!program.trains()) refuse_recording(recorded, "it has no backward pass");
  const std::vector<double> rows = feed_forward_rows(program, request.model);
  const double microbatches = static_cast<double>(rows.size()) / request.model.layers;
  if (microbatches < 1 || microbatches != std::floor(microbatches))
    refuse_recording(recorded,
                     "its layers are not those of --model. It must have shapes, and be of a dense "
                     "model on one GPU, or under data parallelism alone");
  const Platform platform = recorded_platform(request, recorded);
  TrainingRequest as_recorded = request;
  as_recorded.length = std::min(request.length, median(rows));
  const TrainingLayout layout{
      {.microbatches = microbatches},
      median(rows) / as_recorded.length,
      program.recomputes() ? Recomputation::kLayers : Recomputation::kNothing};
  TrainingSteps steps(as_recorded, platform);
  const double kernel_scale = kernels_ms(split_time(Replay(program, recorded.machine))) /
                              steps.step(layout).time.compute_ms;
  const double host_scale =
      sum_over(program.ops, std::mem_fn(&Op::host_ns)) / microbatches / steps.host_ns(layout);
  for (GpuOption& option : request.options) {
    option.platform.kernel_scale = kernel_scale;
    option.platform.host_scale = host_scale;
  }
  request.assumptions.push_back(fmt::format(
      "As in {}, whose samples are taken to have {} tokens, kernels take {:.2f} times the model's "
      "time, and the host {:.2f} times.",
      recorded.facts.path, format_count(as_recorded.length), kernel_scale, host_scale));
}

}  // namespace ridgeline
