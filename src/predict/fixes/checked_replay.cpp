#include "predict/fixes/checked_replay.h"

#include <fmt/core.h>

#include <utility>

#include "../../../replay/bounds.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "machine/cost/constants.h"
#include "predict/fixes/step_graphs.h"

namespace ridgeline::fixes::cuda_graphs {
namespace {

/// An Adam that is not fused passes its corrections as scalars, which are new in each step.
bool has_changing_scalar(const Program& program, const Op& op) {
  return op.pass == Pass::kOptimizer && contains(program.optimizer, "Adam") &&
         contains_any(op.name, {"_foreach_div_", "addcdiv"});
}

bool reads_growing_cache(const Program& program, const Op& op) {
  return program.generates() && (op.is(OpClass::kAttention) || op.name == "aten::cat");
}

/// Inductor's function becomes one graph, whatever its ops are.
bool is_in_compiled_graph(const Op& op, bool is_distributed) {
  return op.is_compiled && op.launches() && !op.is_in_graph() && !breaks_graph(op) &&
         !is_distributed;
}

bool can_be_owed(const Program& program, const Op& op, uint16_t main_stream) {
  return op.launches() && !op.is_in_graph() && !op.is_compiled && !breaks_graph(op) &&
         op.stream() == main_stream && op.work->op_class != OpClass::kCommunication &&
         op.work->op_class != OpClass::kTransfer && op.work->bytes() <= replay::kLargestOpBytes &&
         !has_changing_scalar(program, op) && !reads_growing_cache(program, op);
}

/// The engine makes such a copy with no wait, in the middle of a stretch.
bool is_small_upload(const Op& op) {
  return op.uploads() && !any_in(op.actions, [](const Action& action) {
           return is_upload(action) && action.bytes > replay::kMaxUploadBytes;
         });
}

bool ends_stretch(const Op& op) { return breaks_graph(op) && !is_small_upload(op); }

void unblock_small_uploads(Program& program) {
  for (Op& op : program.ops) {
    if (!is_small_upload(op)) continue;
    std::erase_if(op.actions, [](const Action& one) { return one.kind == Action::Kind::kSync; });
    for (Action& action : op.actions) action.traits.is_pageable_copy = false;
  }
}

bool is_rnn(const Op* op) { return contains(op->name, "cudnn_rnn"); }

/// A hook, a compiled graph or a checkpoint has autograd run the pass. So does a sync in it.
bool has_backward_plan(const Program& program) {
  return !any_in(program.ops, [](const Op& op) {
    return op.pass == Pass::kBackward && (op.is_compiled || op.is_recomputed || ends_stretch(op) ||
                                          op.work->op_class == OpClass::kCommunication);
  });
}

/// Runs of ops that can be owed, each of which becomes a graph.
std::vector<std::vector<Op*>> find_stretches(Program& program) {
  std::vector<std::vector<Op*>> stretches(1);
  const uint16_t main_stream = program.main_stream();
  const bool is_distributed =
      any_in(program.ops, [](const Op& op) { return op.is(OpClass::kCommunication); });
  for (Op& op : program.ops) {
    if (is_small_upload(op)) continue;
    const bool is_owed =
        can_be_owed(program, op, main_stream) || is_in_compiled_graph(op, is_distributed);
    if (is_owed && !stretches.back().empty() && stretches.back().back()->pass != op.pass)
      stretches.emplace_back();
    if (is_owed) stretches.back().push_back(&op);
    if (is_owed ? stretches.back().size() >= replay::kMaxStretchOps && !op.is_compiled
                : op.launches() || breaks_graph(op))
      stretches.emplace_back();
  }
  std::erase_if(stretches, [](const std::vector<Op*>& stretch) {
    return stretch.size() < replay::kMinStretchOps && !any_in(stretch, is_rnn);
  });
  return stretches;
}

/// What is left of the host's work for its ops comes before the one launch.
void launch_as_graph(const Program& program, const std::vector<Op*>& stretch, bool has_plan) {
  const bool is_compiled = any_in(stretch, [](const Op* op) { return op->is_compiled; });
  double host_ns = program.host_ns(is_compiled ? kCompiledGraphNs : kStretchLaunchNs);
  Action* first_launch = nullptr;
  for (Op* op : stretch) {
    op->inner_host_ns = 0;
    const bool is_spared = is_rnn(op) || (has_plan && op->pass == Pass::kBackward);
    const double kept = op->is_compiled ? kCompiledHostShare
                        : is_spared     ? kPlannedHostShare
                                        : kOwedHostShare;
    for (Action& action : op->actions) {
      if (action.kind == Action::Kind::kOwnWork) continue;
      host_ns += kept * std::exchange(action.host_ns, 0);
      if (action.kind != Action::Kind::kLaunch) continue;
      action.in_graph = true;
      if (first_launch == nullptr) first_launch = &action;
    }
  }
  first_launch->host_ns = host_ns;
}

double forward_ns(const Program& program) {
  const auto is_forward = [](const Op& op) { return op.pass == Pass::kForward && op.launches(); };
  return std::max(
      sum_over(program.ops, [&](const Op& op) { return is_forward(op) ? op.host_ns() : 0; }),
      sum_over(program.ops, [&](const Op& op) { return is_forward(op) ? op.gpu_ns() : 0; }));
}

}  // namespace

RewriteResult replay_checked(Job& job) {
  Program& program = job.program;
  if (program.generates() && program.serving.batch->kind != "decode")
    return nothing_to_do("prefill shapes seldom repeat");
  if (program.shapes_vary && !program.generates())
    return {RewriteResult::Status::kBlocked,
            "shapes change from step to step: pad them to a few fixed sizes"};
  const std::vector<std::vector<Op*>> stretches = find_stretches(program);
  if (stretches.empty())
    return nothing_to_do("the job uses graphs already, or launches too little");

  const double eager_forward_ns = forward_ns(program);
  unblock_small_uploads(program);
  const bool has_plan = has_backward_plan(program);
  double host_ns = 0;
  for (const std::vector<Op*>& stretch : stretches) {
    host_ns += sum_over(stretch, [](const Op* op) { return op->host_ns(); });
    launch_as_graph(program, stretch, has_plan);
  }
  for (Op& op : program.ops) op.thread = program.ops.front().thread;  // the backward pass too
  // An evaluation or a rollout calls the same models, and gains as their forward passes do.
  const double saved = 1 - std::min(1.0, share(forward_ns(program), eager_forward_ns));
  for (Pause& pause : program.pauses) {
    pause.ns -= saved * pause.model_ns;
    pause.model_ns *= 1 - saved;
  }
  return applied(fmt::format("the host spends {} on launches that {} could replace",
                             format_ms(host_ns / kNsPerMs),
                             format_count(static_cast<double>(stretches.size()), "graph")),
                 "ridgeline run --apply cuda-graphs -- ...",
                 "All the Python still runs, and only the launches are skipped. The ops repeat "
                 "with the same scalars.");
}

}  // namespace ridgeline::fixes::cuda_graphs
