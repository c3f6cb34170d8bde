#include <fmt/core.h>

#include <utility>

#include "base/numbers.h"
#include "base/units.h"
#include "changes/editing.h"

namespace ridgeline {
namespace {

constexpr double kDefaultWorkers = 8;

}  // namespace

Outcome workers(Program& program, const FixContext& context) {
  if (program.loader_workers_added)
    return nothing_to_do("the loader has been given workers already");
  if (program.has_loader_workers) {
    if (program.batch_period_ns == 0) return nothing_to_do("the loader's workers keep up");
    const double period_ns = std::exchange(program.batch_period_ns, program.batch_period_ns / 2);
    program.loader_workers_added = true;
    return applied(fmt::format("the loader's workers deliver a batch only every {}",
                               format_ms(period_ns / kNsPerMs)),
                   "DataLoader(..., num_workers=2 * current, persistent_workers=True)",
                   "The trace does not show how many workers there are, so their number is "
                   "doubled. Each has a free CPU core.");
  }

  const double count = context.amount > 0 ? context.amount : kDefaultWorkers;
  double load_ns = 0;
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      if (action.kind != Action::Kind::kLoad) continue;
      load_ns += action.host_ns;
      action.host_ns = std::min(action.host_ns, program.host_ns(kCollectBatchNs));
    }
  }
  if (load_ns == 0) return nothing_to_do("no DataLoader shows in the trace");
  program.batch_period_ns = load_ns * context.machine.constants.worker_slowdown / count;
  program.has_loader_workers = program.loader_workers_added = true;
  return applied(fmt::format("the main process spends {} a step making its batch",
                             format_ms(load_ns / kNsPerMs)),
                 fmt::format("DataLoader(..., num_workers={:.0f}, persistent_workers=True)", count),
                 "Each loader worker has a free CPU core, and the disk keeps up.");
}

}  // namespace ridgeline
