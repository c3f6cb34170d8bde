#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "job/program/data_flow.h"
#include "machine/hardware/rates.h"
#include "machine/simulator/op_time.h"
#include "machine/simulator/power_limit.h"
#include "predict/levers/cache.h"
#include "predict/levers/levers.h"

namespace ridgeline {
namespace {

/// Lays the step's tensors out as the caching allocator would: each takes the last block of its
/// size that was freed.
std::vector<OpAccesses> place_tensors(const Program& program) {
  const DataFlow flow(program);
  const std::vector<size_t> last_uses = flow.last_uses();
  std::vector<std::optional<double>> addresses(last_uses.size());  // by storage
  std::map<double, std::vector<double>> freed;                     // by size
  double end_address = 0;
  const auto address_of = [&](size_t storage) {
    std::optional<double>& address = addresses[storage];
    if (address) return *address;
    const double bytes = flow[storage].operand.bytes();
    if (std::vector<double>& blocks = freed[bytes];
        flow[storage].writer != kNone && !blocks.empty()) {
      address = blocks.back();
      blocks.pop_back();
    } else {
      address =
          std::exchange(end_address, std::min(4e18, end_address + std::ceil(bytes / 512) * 512));
    }
    return *address;
  };
  std::vector<OpAccesses> step(program.ops.size());
  for (size_t op = 0; op < step.size(); ++op) {
    std::set<size_t> dead;
    for (const bool is_write : {false, true}) {
      const std::span values = is_write ? flow.writes(op) : flow.reads(op);
      const Work& work = *program.ops[op].work;
      for (size_t i = 0; i < values.size(); ++i) {
        const size_t storage = flow[values[i]].storage;
        const double bytes = (is_write ? work.writes : work.reads)[i].bytes();
        step[op].accesses.push_back({address_of(storage), bytes, is_write});
        const DataFlow::Value& first = flow[storage];
        if (last_uses[storage] == op && first.writer != kNone && !first.operand.is_weight)
          dead.insert(storage);
      }
    }
    for (const size_t storage : dead)
      freed[flow[storage].operand.bytes()].push_back(address_of(storage));
  }
  return step;
}

double touched_bytes(const OpAccesses& op) {
  return sum_over(op.accesses, [](const Access& access) { return access.bytes; });
}

/// The share of each op's bytes that cross the memory bus. Recorded ops are matched by name.
std::vector<double> miss_rates(const Program& program, std::span<const OpAccesses> accesses,
                               bool is_recorded, const Gpu& gpu, CacheUse& use) {
  const std::vector<double> traffic = memory_traffic(accesses, gpu);
  std::map<std::string_view, std::pair<double, double>> by_name;
  for (size_t i = 0; i < accesses.size(); ++i) {
    use.hbm_bytes += traffic[i];
    by_name[accesses[i].name].first += traffic[i];
    by_name[accesses[i].name].second += touched_bytes(accesses[i]);
  }
  const double overall = share(use.hbm_bytes, sum_over(accesses, touched_bytes));
  use.hit_fraction = use.hbm_bytes > 0 || !by_name.empty() ? std::max(0.0, 1 - overall) : 0;
  std::vector<double> rates;
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const auto named = by_name.find(without_prefix(program.ops[i].name, "aten::"));
    rates.push_back(!is_recorded             ? share(traffic[i], touched_bytes(accesses[i]))
                    : named == by_name.end() ? overall
                                             : share(named->second.first, named->second.second));
  }
  return rates;
}

}  // namespace

CacheChange apply_memory_system(Job& job, const Gpu& from, std::span<const OpAccesses> recorded) {
  Program& program = job.program;
  const Machine& to = job.machine;
  const Gpu& gpu = *to.gpu;
  CacheChange change{.is_recorded = !recorded.empty()};
  const std::vector<OpAccesses> inferred =
      change.is_recorded ? std::vector<OpAccesses>() : place_tensors(program);
  const std::span<const OpAccesses> accesses = change.is_recorded ? recorded : inferred;
  const std::vector<double> missed_before =
      miss_rates(program, accesses, change.is_recorded, from, change.before);
  const std::vector<double> missed_after =
      miss_rates(program, accesses, change.is_recorded, gpu, change.after);
  const double compression =
      std::max(1.0, gpu.compression_ratio) / std::max(1.0, from.compression_ratio);
  change.after.hbm_bytes /= compression;

  const double buffer_bytes = std::max(0.0, gpu.prefetch_mib - from.prefetch_mib) * kBytesPerMib;
  double fetched_bytes = 0;  // ahead, while the bus was idle
  for (size_t i = 0; i < program.ops.size(); ++i) {
    Op& op = program.ops[i];
    const std::vector<Estimate> times = time_launches(op, to);
    const double op_ns = sum_over(times, [](const Estimate& time) { return time.ns; });
    if (op_ns <= 0) continue;
    const Action& first = *std::find_if(op.actions.begin(), op.actions.end(), [](const Action& a) {
      return a.kind == Action::Kind::kLaunch;
    });
    Activity activity = activity_of(op, first, op_ns, op_ns, to);
    if (op.is_modelled())
      activity.memory =
          std::min(1.0, missed_before[i] * op.work->bytes() / memory_bytes_per_ns(gpu) / op_ns);
    const double bytes_before = activity.memory * memory_bytes_per_ns(gpu) * op_ns;
    const double bytes_after =
        (op.is_modelled() ? missed_after[i] * op.work->bytes() : bytes_before) / compression;
    const double traffic =
        op.is_modelled()
            ? (missed_before[i] > 0 ? missed_after[i] / missed_before[i] : 1) / compression
            : 1 / compression;

    // Only what has been written already can be fetched ahead: weights, and what a backward pass
    // saved.
    const double old_bytes = sum_over(op.work->reads, [&](const Operand& read) {
      return read.is_weight || op.pass != Pass::kForward ? read.bytes() : 0;
    });
    const double ahead_bytes = std::min({fetched_bytes, old_bytes, bytes_after});
    const double waited = traffic * (1 - share(ahead_bytes, bytes_after));
    const double ratio = time_ratio(activity, waited, 1, gpu, to.family());
    const double idle_bytes =
        memory_bytes_per_ns(gpu) * op_ns * std::max(0.0, ratio - memory_share(activity) * waited);
    fetched_bytes = std::min(buffer_bytes, fetched_bytes - ahead_bytes + idle_bytes);

    const double unhindered = time_ratio(activity, 0, 1, gpu, to.family());
    change.before.stall_ms += op_ns * (1 - unhindered) / kNsPerMs;
    change.after.stall_ms += op_ns * (ratio - unhindered) / kNsPerMs;
    auto time = times.begin();
    for (Action& action : op.actions) {
      if (action.kind != Action::Kind::kLaunch) continue;
      Activity after = activity_of(op, action, ratio * time++->ns, ratio * op_ns, to);
      after.memory = std::min(1.0, after.memory * traffic);
      action.activity = std::make_shared<Activity>(after);
      action.time_scale *= ratio;
    }
  }
  return change;
}

}  // namespace ridgeline
