#include <fmt/core.h>
#include <sched.h>

#include <utility>

#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::workers {
namespace {

const Action* longest_load(const Program& program) {
  const Action* longest = nullptr;
  for (const Op& op : program.ops) {
    for (const Action& action : op.actions) {
      if (action.kind == Action::Kind::kLoad &&
          (longest == nullptr || action.host_ns > longest->host_ns))
        longest = &action;
    }
  }
  return longest;
}

/// Two cores stay free, for the main thread and autograd's.
double workers_for(double cores) { return std::max(2.0, cores - 2); }

double within_cores(const Job& job, double count) {
  return job.facts.cores > 0 ? std::min(count, workers_for(job.facts.cores)) : count;
}

RewriteResult add_more(Job& job, double amount) {
  Program& program = job.program;
  if (program.loader.period_ns == 0) return nothing_to_do("the loader's workers keep up");
  const double period_ns = program.loader.period_ns;
  const std::string evidence = fmt::format(
      "the loader's workers take {} to deliver each step's input", format_ms(period_ns / kNsPerMs));
  if (program.loader.workers == 0) {
    program.loader.period_ns /= 2;
    return applied(evidence,
                   HowTo(AdviceKind::kDoubleWorkers,
                         "DataLoader(..., num_workers=2 * current, persistent_workers=True)"),
                   "The trace does not show how many workers there are, so their number is "
                   "doubled. Each has a free CPU core.");
  }
  const double count =
      amount > 0 ? amount : within_cores(job, std::max(kUsualWorkers, 2 * program.loader.workers));
  if (count <= program.loader.workers)
    return nothing_to_do(amount > 0 ? "the loader has that many workers already"
                                    : "the loader's workers already use every core");
  program.loader.period_ns *= program.loader.workers / count;
  return applied(
      evidence,
      HowTo(AdviceKind::kAddWorkers,
            fmt::format("DataLoader(..., num_workers={:.0f}, persistent_workers=True)", count),
            count),
      "Each loader worker has a free CPU core.");
}

RewriteResult add_first(Job& job, double count) {
  Program& program = job.program;
  double load_ns = 0;
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      if (action.kind != Action::Kind::kLoad) continue;
      load_ns += action.host_ns;
      action.host_ns = std::min(action.host_ns, program.host_ns(kCollectBatchNs));
    }
  }
  program.loader.period_ns = load_ns * job.machine.constants.worker_slowdown / count;
  return validated(applied(
      fmt::format("the main process spends {} per step loading its batch",
                  format_ms(load_ns / kNsPerMs)),
      HowTo(AdviceKind::kAddWorkers,
            fmt::format("DataLoader(..., num_workers={:.0f}, persistent_workers=True)", count),
            count),
      "Each loader worker has a free CPU core, and the disk keeps up."));
}

RewriteResult rewrite(Job& job, double amount) {
  Program& program = job.program;
  if (program.loader.workers_added)
    return nothing_to_do("the loader has been given workers already");
  if (program.loader.is_data_on_gpu) return nothing_to_do("the data is on the GPU");
  const Action* load = longest_load(program);
  if (load == nullptr || (load->host_ns == 0 && !program.loader.has_workers))
    return nothing_to_do("no DataLoader shows in the trace");
  RewriteResult outcome =
      program.loader.has_workers
          ? add_more(job, amount)
          : add_first(job, amount > 0 ? amount : within_cores(job, kUsualWorkers));
  if (!outcome.changed_program()) return outcome;
  program.loader.has_workers = program.loader.workers_added = true;
  outcome.place = load->origin->describe();
  return outcome;
}

double workers_for_this_host() {
  constexpr double kMaxWorkers = 16;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return 2;
  return std::min(workers_for(CPU_COUNT(&cores)), kMaxWorkers);
}

std::string_view applier_declines(const Job& job) {
  return job.facts.has_iterable_dataset ? "each worker would repeat an IterableDataset's items"
                                        : "";
}

}  // namespace

const Fix kFix{
    .id = "workers",
    .rewrite = rewrite,
    .applier_declines = applier_declines,
    .is_well_known = true,
    .amount = "N",
    .amount_for_this_host = workers_for_this_host,
    .predicts =
        "moves a DataLoader's recorded time to 8 or N workers. Existing workers are at least "
        "doubled, as far as the recorded cores allow",
    .charges = "workers run slower than the main process",
};

}  // namespace ridgeline::fixes::workers
