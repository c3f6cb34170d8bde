#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/sync_remedies.h"

namespace ridgeline::fixes::no_sync {
namespace {

/// A read of a result, or an explicit sync. Ops such as `nonzero` sync to learn a size, and must.
bool is_avoidable_sync(const Op& op) {
  const auto is_own_wait = [](const Action& action) {
    return action.kind == Action::Kind::kSync && action.overhead == Overhead::kNothing;
  };
  if (!any_in(op.actions, is_own_wait) || op.has(Action::Kind::kAllocate) || op.uploads() ||
      op.pass == Pass::kBackward)
    return false;
  return op.called.empty() || is_one_of(without_prefix(op.called, "aten::"),
                                        {"item", "is_nonzero", "_local_scalar_dense", "to", "copy_",
                                         "equal", "allclose"});
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (program.generates())
    return nothing_to_do("`generate` must read each token to know when to stop");
  std::vector<const Op*> syncs;
  std::vector<std::string> places;
  for (Op& op : program.ops) {
    if (!is_avoidable_sync(op)) continue;
    syncs.push_back(&op);
    std::string place = places.size() < 3 ? op.place() : "";
    if (!place.empty() && std::find(places.begin(), places.end(), place) == places.end())
      places.push_back(std::move(place));
    std::erase_if(op.actions, [](const Action& action) {
      return action.kind == Action::Kind::kSync || action.kind == Action::Kind::kLaunch;
    });
  }
  if (syncs.empty()) return nothing_to_do("the host reads no result back");
  const HowTo in_own_loop =
      program.trains()
          ? HowTo(AdviceKind::kKeepResultsOnGpu,
                  "total += loss.detach()  # not .item(), .cpu() or `if x:`; read every few steps")
          : "results.append(out)  # keep it on the GPU; call .cpu() or .item() once, at the end";
  const auto count = static_cast<double>(syncs.size());
  return validated(
      applied(fmt::format("the host waits for the GPU {} per step: {}",
                          count == 1 ? "once" : format_count(count, "time"), join(places, "; ")),
              code_against_syncs(syncs, in_own_loop),
              "No later op depends on the values that the host read."));
}

}  // namespace

const Fix kFix{
    .id = "no-sync",
    .rewrite = rewrite,
    .concerns = is_avoidable_sync,
    .predicts = "removes `.item()`, `.cpu()` and explicit syncs. Ops such as `nonzero` keep theirs",
};

}  // namespace ridgeline::fixes::no_sync
