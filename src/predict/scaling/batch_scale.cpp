#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "machine/cost/constants.h"
#include "predict/scaling/sizes.h"

namespace ridgeline {
namespace {

/// Casts, fills and sums of whole parameters, which look like ops on activations but for shape.
bool works_on_weights(const Op& op, const Shapes& weights) {
  const Work& work = *op.work;
  if (op.pass == Pass::kOptimizer || op.stores_gradient || work.op_class == OpClass::kCommunication)
    return true;
  const bool could_be =
      is_cast(work) || op.name == "aten::fill_" || work.op_class == OpClass::kCompiled ||
      (op.pass == Pass::kBackward && (op.name == "aten::add_" || work.op_class == OpClass::kCopy));
  const auto is_activation = [&](const Operand& operand) {
    return !weights.contains(operand.shape);
  };
  return could_be && work.is_modelled() && !any_in(work.reads, is_activation) &&
         !any_in(work.writes, is_activation);
}

void scale_work(Work& work, double scale, const Shapes& weights) {
  for (std::vector<Operand>* operands : {&work.reads, &work.writes}) {
    for (Operand& operand : *operands) {
      const bool is_weight = operand.is_weight || (work.op_class == OpClass::kCompiled &&
                                                   weights.contains(operand.shape));
      if (!is_weight) operand.elements *= scale;
    }
  }
  work.flop *= scale;
  Matmul& matmul = work.matmul;
  if (work.experts > 1) {
    const double rows = matmul.batch * matmul.m * scale;
    const double reached = experts_reached(work.experts, rows);
    work.reads[1].elements *= reached / matmul.batch;
    matmul = {reached, std::ceil(rows / reached), matmul.n, matmul.k};
  } else if (work.op_class == OpClass::kGemm && work.writes[0].is_weight) {
    matmul.k *= scale;
  } else if (work.op_class == OpClass::kConvolution ||
             (work.op_class == OpClass::kGemm && work.reads[1].is_weight)) {
    matmul.m *= scale;
  } else {
    matmul.batch *= scale;
  }
}

/// With no shapes, all but the launch floor is taken to grow, except in kernels that stream
/// weights.
void scale_blindly(Action& launch, double scale, const Constants& constants) {
  if (launch.traits.op_class == OpClass::kOptimizer) return;
  launch.bytes *= scale;
  if (launch.traits.op_class != OpClass::kTransfer) launch.uncertainty = kBlindUncertainty;
  if (launch.traits.op_class == OpClass::kGemm && launch.traits.is_skinny) {
    if (!launch.traits.runs_experts) return;
    scale = std::sqrt(scale);  // more rows reach more experts
  }
  const double floor_ns = std::min(launch.gpu_ns, 1.5 * constants.kernel_floor_ns);
  launch.gpu_ns = floor_ns + (launch.gpu_ns - floor_ns) * scale;
}

}  // namespace

RewriteResult scale_batch(Job& job, double scale) {
  Program& program = job.program;
  const Machine& machine = job.machine;
  const Shapes weights = weight_shapes(program);
  const Tally blind = tally(program, [&](const Op& op) {
    return op.work->op_class != OpClass::kTransfer && !(op.work->is_modelled() && machine.gpu);
  });
  for (Op& op : program.ops) {
    // With as many tokens as the model is wide, the loss's gradient has the shape of the head.
    const bool clears_for_loss =
        &op != &program.ops.back() && (&op + 1)->is(OpClass::kLoss) && op.name == "aten::fill_";
    if (!clears_for_loss && works_on_weights(op, weights)) continue;
    const bool is_modelled = op.is_modelled() && machine.gpu;
    if (is_modelled) scale_work(op.edit_work(), scale, weights);
    for (Action& action : op.actions) {
      if (action.kind == Action::Kind::kLoad && !program.loader.has_workers)
        action.host_ns *= scale;
      if (action.kind == Action::Kind::kLaunch && !is_modelled &&
          action.traits.op_class != OpClass::kCommunication) {
        scale_blindly(action, scale, machine.constants);
      }
    }
  }
  program.loader.period_ns *= scale;
  if (std::optional<ServedBatch>& batch = program.serving.batch) {
    for (double* count :
         {&batch->requests, &batch->decoding, &batch->tokens, &batch->cached_tokens})
      *count *= scale;
  }

  std::string assumption = "The other batch runs the same ops.";
  if (blind.gpu_share > 0.2) {
    assumption +=
        fmt::format(" {} of GPU time has no shapes, and is assumed to scale with the batch.",
                    format_percent(blind.gpu_share));
  }
  return validated(
      applied(fmt::format("each step takes {:g} times as many samples", scale), "", assumption));
}

}  // namespace ridgeline
