#include <fmt/core.h>

#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::gpu_data {
namespace {

/// The copies of a batch come within a few ops of its load.
void drop_uploads(Program& program) {
  constexpr int kReach = 4;
  int reach = 0;
  for (Op& op : program.ops) {
    if (op.has(Action::Kind::kLoad)) reach = kReach;
    if (!op.launches() || reach-- <= 0 || !op.uploads() || op.origin->module != nullptr) continue;
    std::erase_if(op.actions,
                  [](const Action& action) { return action.kind == Action::Kind::kSync; });
    op.drop();
  }
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!job.facts.has_array_dataset || program.loader.is_data_on_gpu)
    return nothing_to_do("no dataset is known to be an array in memory, with the usual transforms");
  double load_ns = 0;
  std::string place;
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      if (action.kind != Action::Kind::kLoad) continue;
      load_ns += action.host_ns;
      action.host_ns = std::min(action.host_ns, program.host_ns(kResidentBatchNs));
      place = action.origin->describe();
    }
  }
  load_ns = std::max(load_ns, program.loader.period_ns);
  drop_uploads(program);
  program.loader.period_ns = 0;
  program.loader.has_workers = false;
  program.loader.is_data_on_gpu = true;
  std::erase_if(program.pauses,
                [](const Pause& pause) { return pause.kind == Pause::Kind::kEpochStart; });
  for (Pause& pause : program.pauses) pause.ns -= std::exchange(pause.loading_ns, 0);
  RewriteResult outcome =
      applied(fmt::format("the CPU takes {} to prepare each step's input, one sample at a time",
                          format_ms(load_ns / kNsPerMs)),
              "data = torch.as_tensor(dataset.data).cuda()  # once\nbatch = "
              "transform(data[indices])  # each step, on the whole batch",
              "The dataset fits in the GPU's memory, and transforming a batch there takes next to "
              "no time.");
  outcome.place = place;
  return outcome;
}

}  // namespace

const Fix kFix{
    .id = "gpu-data",
    .rewrite = rewrite,
    .predicts =
        "gathers each batch of a dataset that is one array at once, and transforms it on the GPU. "
        "It needs a recording from `run`",
    .charges = "the sampler, and gathering and uploading each batch",
};

}  // namespace ridgeline::fixes::gpu_data
