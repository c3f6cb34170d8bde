#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/serving.h"
#include "machine/cost/constants.h"
#include "machine/simulator/replay.h"
#include "predict/fixes/checked_replay.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/step_graphs.h"

namespace ridgeline::fixes::cuda_graphs {
namespace {

/// The first break that has real work on both sides of it. One at the edge of a step does no harm.
const Op* break_in_the_middle(const Program& program) {
  const double total = tally(program, [](const Op& op) { return op.launches(); }).ops;
  double before = 0;
  for (const Op& op : program.ops) {
    if (op.has(Action::Kind::kSync) && !op.has(Action::Kind::kAllocate) &&
        std::min(before, total - before) > 0.05 * total + 3)
      return &op;
    if (op.launches()) ++before;
  }
  return nullptr;
}

/// Captured, a foreach Adam keeps its step counts on the GPU, and divides each tensor on its own.
void make_optimizer_capturable(Program& program) {
  const auto is_foreach = [](const Op& op) {
    return op.pass == Pass::kOptimizer && op.launches() && contains(op.name, "_foreach_addcdiv");
  };
  const auto update = std::find_if(program.ops.begin(), program.ops.end(), is_foreach);
  if (update == program.ops.end()) return;
  std::vector<Op> divisions;
  for (const Op& op : program.ops) {
    if (!op.stores_gradient || op.work->writes.empty()) continue;
    const Operand state{op.work->elements(), update->work->dtype, true};
    const Work work{OpClass::kOptimizer, state.dtype, 0, {state}, {state}};
    divisions.insert(divisions.end(), 2, new_op(program, *update, "div", work, 0));
  }
  program.ops.insert(update, divisions.begin(), divisions.end());
  // They take the place of one division of the whole list.
  for (Op& op : program.ops) {
    if (!divisions.empty() && op.pass == Pass::kOptimizer && op.name == "aten::_foreach_div_")
      op.drop();
  }
}

RewriteResult capture_step(Job& job) {
  Program& program = job.program;
  double eager = 0;
  double captured = 0;
  double host_ns = 0;
  for (const Op& op : program.ops) {
    if (breaks_graph(op)) continue;
    for (const Action& action : op.actions) {
      if (action.kind != Action::Kind::kOwnWork) host_ns += action.host_ns;
      if (action.kind == Action::Kind::kLaunch) ++(action.in_graph ? captured : eager);
    }
  }
  const Tally in_graphs = tally(program, [](const Op& op) { return op.is_in_graph(); });
  if (eager <= 1 || captured > eager / 4 || in_graphs.gpu_share > 0.25)
    return nothing_to_do("the job uses graphs already, or launches too little");

  RewriteResult outcome = validated(applied(
      fmt::format("the host spends {} on launches that one graph could replace",
                  format_ms(host_ns / kNsPerMs)),
      HowTo(AdviceKind::kCaptureGraph,
            "with torch.cuda.graph(g := torch.cuda.CUDAGraph()): step()  # once, after warm-up\n"
            "g.replay()  # each step, after copying the batch into the captured input"),
      "Every step runs the same kernels on the same shapes and addresses."));
  if (program.trains()) outcome.how.text += "\n# an Adam optimizer needs capturable=True";
  if (program.generates()) {
    outcome.basis = Basis::kModelled;
    outcome.status = RewriteResult::Status::kBlocked;
    outcome.text =
        "the KV cache grows with each token, so use static-cache, which fixes its length and "
        "captures a graph";
    outcome.how = "model.generate(..., cache_implementation=\"static\")  # this also compiles it";
    outcome.assumption =
        "A cache of fixed length costs no more to read. This has not been checked against a "
        "measurement.";
    if (program.serving.batch->kind != "decode")
      return nothing_to_do("`generate` captures only decoding");
  } else if (program.shapes_vary) {
    outcome.status = RewriteResult::Status::kBlocked;
    outcome.text = "shapes change from step to step: pad them to a few fixed sizes";
  } else if (const Op* sync = break_in_the_middle(program)) {
    outcome.status = RewriteResult::Status::kBlocked;
    outcome.text =
        fmt::format("a sync in mid-step ({}) cannot be captured: remove it first", sync->place());
    outcome.assumption = "The step is captured in pieces, between its syncs.";
  }
  if (job.machine.gpu) make_optimizer_capturable(program);
  capture(program);
  return outcome;
}

/// From a recording by `run`, the prediction is of what the applier does. What more an edit by
/// hand would give is said apart.
RewriteResult rewrite(Job& job, double /*amount*/) {
  if (job.facts.misses_launches)
    return {RewriteResult::Status::kCannotTell, "the trace does not show the host's launches"};
  if (!job.facts.has_models) return capture_step(job);
  Job by_hand = job;
  RewriteResult outcome = replay_checked(job);
  if (outcome.status != RewriteResult::Status::kApplied ||
      capture_step(by_hand).status != RewriteResult::Status::kApplied)
    return outcome;
  constexpr double kWorthAnEdit = 0.8;
  const double by_hand_ms = Replay(by_hand.program, job.machine).step_ms();
  if (by_hand_ms < kWorthAnEdit * Replay(job.program, job.machine).step_ms())
    outcome.how.text +=
        fmt::format("\n# by hand, one torch.cuda.graph around the whole step would give {}",
                    format_ms(by_hand_ms));
  return outcome;
}

RewriteResult rewrite_server(Job& job, double /*amount*/) {
  const Program& program = job.program;
  RewriteResult outcome = capture_step(job);
  if (outcome.changed_program()) {
    outcome.status = RewriteResult::Status::kApplied;  // an engine pads to the sizes it captured
    outcome.text = "the step's kernels are launched one by one, outside the engine's graphs";
  }
  outcome.how =
      decodes(program)
          ? engine_setting(program, "# without --enforce-eager", "# without --disable-cuda-graph",
                           "# turn the engine's CUDA graphs on")
          : engine_setting(
                program, "--max-cudagraph-capture-size TOKENS  # and without --enforce-eager",
                "--enable-piecewise-cuda-graph", "# capture graphs for this many tokens");
  return outcome;
}

}  // namespace

const Fix kFix{
    .id = "cuda-graphs",
    .rewrite = rewrite,
    .rewrite_server = rewrite_server,
    .is_well_known = true,
    .recipe = "cuda-graphs",
    .predicts =
        "replaces launches with graphs. From a recording by `run` the Python stays, as it does "
        "under `--apply`. From a plain trace the whole step is one graph",
    .charges = "checking each op, or else a capturable foreach Adam's extra kernels",
};

}  // namespace ridgeline::fixes::cuda_graphs
