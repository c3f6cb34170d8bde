#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::memory_pool {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (program.is_whole_trace &&
      any_in(program.ops, [](const Op& op) { return op.has(Action::Kind::kAllocate); }))
    return {RewriteResult::Status::kCannotTell,
            "with no steps, the allocations may belong to start-up: record a loop"};
  double calls = 0;
  double host_ns = 0;
  for (Op& op : program.ops) {
    if (!op.has(Action::Kind::kAllocate)) continue;
    std::erase_if(op.actions, [&](const Action& action) {
      if (action.kind != Action::Kind::kAllocate)
        return action.kind == Action::Kind::kSync;  // a free drains the GPU
      ++calls;
      host_ns += action.host_ns;
      return true;
    });
  }
  std::erase_if(program.pauses, [](const Pause& pause) { return is_of_allocator(pause.overhead); });
  if (calls == 0) return nothing_to_do("the step makes no call to allocate or free");
  return validated(
      applied(fmt::format("{} to allocate and free take {} per step",
                          format_count(calls, "driver call"), format_ms(host_ns / kNsPerMs)),
              HowTo(AdviceKind::kKeepCache,
                    "# remove torch.cuda.empty_cache() from the loop; if sizes vary, run with\n"
                    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
              "The allocations recur in every step, and are not the allocator still warming up."));
}

}  // namespace

const Fix kFix{
    .id = "memory-pool",
    .rewrite = rewrite,
    .concerns = [](const Op& op) { return op.has(Action::Kind::kAllocate); },
    .recipe = "memory-pool",
    .predicts = "removes the driver's allocations and frees, and their syncs",
};

}  // namespace ridgeline::fixes::memory_pool
