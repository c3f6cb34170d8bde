#include "job/gradients.h"

#include <cmath>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "machine/cost/constants.h"

namespace ridgeline {
namespace {

constexpr double kMaxBuckets = 2000;

bool reduces(const Action& action) {
  return action.kind == Action::Kind::kLaunch &&
         action.traits.op_class == OpClass::kCommunication &&
         (action.exchange.op == Collective::kAllReduce ||
          action.exchange.op == Collective::kReduceScatter);
}

bool is_backward(const Op& op) { return op.pass == Pass::kBackward; }

double stored_bytes(const Op& op) {
  return op.stores_gradient && !op.work->writes.empty() ? op.work->writes[0].bytes() : 0;
}

}  // namespace

double Reductions::transfer_ns(double size_bytes) const {
  return kReductionLatencyNs + size_bytes * ns_per_byte;
}

bool Reductions::are_unbucketed() const {
  constexpr size_t kMany = 32;
  constexpr double kSmallBytes = 4 * kBytesPerMib;
  constexpr double kShortNs = 500'000;
  const auto count = static_cast<double>(launches.size());
  return launches.size() >= kMany && launches[0]->exchange.op == Collective::kAllReduce &&
         (bytes > 0 ? bytes < count * kSmallBytes : time_ns < count * kShortNs);
}

Reductions find_reductions(Program& program) {
  if (program.threaded_gpus > 1) return {};  // threads, unlike ranks, have no buckets or hooks
  const auto first = std::find_if(program.ops.begin(), program.ops.end(), is_backward);
  const auto end = std::find_if(program.ops.rbegin(), program.ops.rend(), is_backward).base();
  // Tensor parallelism reduces activations, of the same size in both passes.
  const auto likeness = [](const Action& launch) {
    return std::tuple(launch.exchange.group, launch.bytes, launch.stream);
  };
  std::set<std::tuple<uint32_t, double, uint16_t>> of_activations;
  for (const Op& op : std::span(program.ops.begin(), first)) {
    for (const Action& action : op.actions) {
      if (reduces(action)) of_activations.insert(likeness(action));
    }
  }
  Reductions found;
  double max_bytes = 0;
  for (auto op = first; op != program.ops.end(); ++op) {
    if (contains(op->called, "SyncBatchNorm")) continue;  // the next layer needs its sums
    for (Action& action : op->actions) {
      if (!reduces(action) || (action.bytes > 0 && action.bytes < 64) ||
          of_activations.contains(likeness(action)))
        continue;
      found.launches.push_back(&action);
      found.bytes += action.bytes;
      found.time_ns += action.gpu_ns;
      found.late_ns += op >= end ? action.gpu_ns : 0;
      max_bytes = std::max(max_bytes, action.bytes);
    }
  }
  found.ns_per_byte = max_bytes > 0 ? INFINITY : 0;
  for (const Action* launch : found.launches) {
    if (launch->bytes > max_bytes / 4)
      found.ns_per_byte = std::min(
          found.ns_per_byte, std::max(0.0, launch->gpu_ns - kReductionLatencyNs) / launch->bytes);
  }
  return found;
}

void remove_reductions(Program& program, Reductions& reductions) {
  for (Action* launch : reductions.launches) *launch = {Action::Kind::kGlue};
  reductions.launches.clear();
  for (Op& op : program.ops)
    std::erase_if(op.actions, [](const Action& action) {
      return action.kind == Action::Kind::kGlue && action.host_ns == 0;
    });
}

double gradient_bytes(const Program& program) { return sum_over(program.ops, stored_bytes); }

Op collective_op(const Op& like, Exchange exchange, double bytes, double time_ns, uint16_t stream) {
  static const auto work = std::make_shared<const Work>(Work{OpClass::kCommunication});
  const Action launch{.kind = Action::Kind::kLaunch,
                      .stream = stream,
                      .name = collective_name(exchange.op),
                      .traits = {OpClass::kCommunication},
                      .gpu_ns = time_ns,
                      .uncertainty = kCollectiveUncertainty,
                      .bytes = bytes,
                      .exchange = exchange};
  return {.name = launch.name,
          .pass = like.pass,
          .actions = {launch},
          .work = work,
          .measured_work = work,
          .thread = like.thread};
}

void reduce_in_buckets(Program& program, Exchange exchange, double bytes, double bucket_bytes,
                       const std::function<double(double bytes)>& time_ns) {
  const bool has_sizes = gradient_bytes(program) > 0;
  const auto progress = [&](const Op& op) {
    return has_sizes ? stored_bytes(op) : is_backward(op) ? 1 : 0;
  };
  const double bytes_per_progress = share(bytes, sum_over(program.ops, progress));
  const Op* last = &*std::find_if(program.ops.rbegin(), program.ops.rend(), is_backward);
  const uint16_t main = program.main_stream();
  const uint16_t side = program.add_stream();
  const uint32_t event = program.events++;

  std::vector<Op> ops;
  double ready_bytes = 0;
  for (const Op& op : program.ops) {
    ops.push_back(op);
    ready_bytes += progress(op) * bytes_per_progress;
    if (ready_bytes >= std::max(bucket_bytes, bytes / kMaxBuckets) ||
        (&op == last && ready_bytes > 0)) {
      Op reduce = collective_op(op, exchange, ready_bytes, time_ns(ready_bytes), side);
      reduce.actions.insert(
          reduce.actions.begin(),
          {{Action::Kind::kRecord, program.host_ns(kCollectiveHostNs), main, event},
           {Action::Kind::kStreamWait, 0, side, event}});
      ops.push_back(std::move(reduce));
      ready_bytes = 0;
    }
    if (&op == last)
      append(ops.back().actions, {{Action::Kind::kRecord, 0, side, event},
                                  {Action::Kind::kStreamWait, 0, main, event}});
  }
  program.ops = std::move(ops);
}

void rebucket(Program& program, Reductions& reductions, double bucket_bytes) {
  constexpr double kBlindBuckets = 8;
  const Exchange exchange = reductions.launches[0]->exchange;
  double waiting_ns = reductions.time_ns;
  for (const Action* launch : reductions.launches)
    waiting_ns -= reductions.transfer_ns(launch->bytes);
  remove_reductions(program, reductions);
  if (reductions.bytes == 0)
    return reduce_in_buckets(program, exchange, 1, 1 / kBlindBuckets,
                             [&](double part) { return part * reductions.time_ns; });
  reduce_in_buckets(program, exchange, reductions.bytes, bucket_bytes, [&](double bytes) {
    return reductions.transfer_ns(bytes) + std::max(0.0, std::exchange(waiting_ns, 0));
  });
}

}  // namespace ridgeline
