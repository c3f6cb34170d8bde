#include "ridgeline/plan.h"

#include "base/lists.h"
#include "report/diff/damage.h"
#include "ridgeline/error.h"
#include "search/plan/plans.h"
#include "ui/api/traces.h"

namespace ridgeline {
namespace {

bool decodes(const Timeline& timeline) {
  return any_in(Workload(timeline).served.list,
                [](const Step& step) { return step.batch->kind == "decode"; });
}

template <typename Request>
auto answer(Request request, const PlanQuestion& question) {
  if (const auto recording = question.find("calibrate"); recording != question.end()) {
    const Timeline timeline = lead_timeline({recording->second}, {}).timeline;
    if (const std::optional<Note> damage = damage_in(timeline)) throw Error(damage->message);
    const AnalysisOptions options{.serving = {decodes(timeline) ? "decode" : "", request.model}};
    const Workload workload(timeline, options.serving);
    calibrate(request, timed_job_of(workload, options));
  }
  return plan_for(request);
}

}  // namespace

ServingPlan plan_serving(const PlanQuestion& question, std::span<const std::string> prices) {
  return answer(serving_request(question, prices), question);
}

TrainingPlan plan_training(const PlanQuestion& question, std::span<const std::string> prices) {
  return answer(training_request(question, prices), question);
}

}  // namespace ridgeline
