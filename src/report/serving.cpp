#include "report/serving.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/hardware/rates.h"
#include "predict/prices.h"
#include "report/diagnoses/batching.h"
#include "report/tables.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxOpsOfKind = 12;

StepKind kind_of(std::string_view name, const Workload& workload, const Report& report) {
  StepKind kind{.name = std::string(name),
                .real_ms = report.step.real_ms,
                .real_ms_range = report.step.real_ms_range,
                .verdict = report.verdict,
                .utilisation = report.utilisation,
                .fixes = report.fixes};
  for (const Step& step : workload.served.list) kind.count += step.batch->kind == name ? 1U : 0U;
  const ServedBatch& batch = *workload.steps.list[workload.steps.list.size() / 2].batch;
  if (batch.requests > 0) kind.requests = batch.requests;
  if (batch.tokens > 0) kind.tokens = batch.tokens;
  if (batch.cached_tokens > 0)
    kind.context_tokens = batch.cached_tokens / std::max(1.0, batch.requests);
  return kind;
}

/// A decode step can be no shorter than one read of the weights that it uses, and of the cache.
void bound_decoding(const Workload& workload, const Machine& machine, Serving& serving) {
  const Step& step = workload.steps.list[workload.steps.list.size() / 2];
  double weight_bytes = 0;
  double cache_bytes = 0;
  double unknown_ns = 0;
  double total_ns = 0;
  for (const uint32_t index : step.gpu_events) {
    const GpuEvent& event = workload.timeline.gpu[index];
    if (!is_matrix_class(workload.traits(event).op_class)) continue;
    total_ns += event.duration_ns();
    const OpCall* call = workload.call_of(index);
    const Work* work = call == nullptr ? nullptr : &workload.ops.variants[call->variant].work;
    if (work == nullptr || work->reads.size() < 2) {
      unknown_ns += event.duration_ns();
      continue;
    }
    const double part = share(event.duration_ns(), call->gpu_ns);
    (work->reads[1].is_weight ? weight_bytes : cache_bytes) +=
        part * work->reads[1].bytes() * (work->op_class == OpClass::kAttention ? 2 : 1);
  }
  if (!machine.gpu || unknown_ns >= total_ns / 2) return;
  serving.weight_bytes = weight_bytes;
  if (cache_bytes > 0) serving.kv_cache_bytes = cache_bytes;
  serving.decode_bound_ms =
      (weight_bytes + cache_bytes) / memory_bytes_per_ns(*machine.gpu) / kNsPerMs;
}

}  // namespace

void describe_serving(const Workload& workload, const AnalysisOptions& options, Report& report) {
  Serving serving{std::string(workload.served.engine)};
  for (const std::string_view name : {"prefill", "mixed", "decode", "unknown"}) {
    if (!any_in(workload.served.list, [&](const Step& step) { return step.batch->kind == name; }))
      continue;
    const bool is_described =
        workload.steps.list[0].batch && workload.steps.list[0].batch->kind == name;
    std::optional<Workload> other;
    std::optional<Report> other_report;
    if (!is_described)
      other_report = analyse_steps(
          other.emplace(workload.timeline, ServingOptions{std::string(name), workload.model}),
          {options.gpu}, true);
    const Workload& own = is_described ? workload : *other;
    const Report& answer = is_described ? report : *other_report;
    StepKind& kind = report.step.kinds.emplace_back(kind_of(name, own, answer));
    kind.ops = time_by_op(own, machine_of(own, options).gpu, true);
    kind.ops.resize(std::min(kind.ops.size(), kMaxOpsOfKind));
    if (name == "unknown") {
      serving.advice.emplace_back(
          "The trace does not show whether these passes are prefill or decode. Record with the "
          "engine's own profiler, which marks them.");
      continue;
    }
    append(serving.advice, advise_on_batches(kind, own.served.engine, own.served.is_server()));

    if (name != "decode" && !serving.time_to_first_token_ms)
      serving.time_to_first_token_ms = kind.real_ms;
    if (name == "prefill") continue;
    if (name == "decode") bound_decoding(own, machine_of(own, options), serving);
    if (own.steps.list[0].batch->speculation != ServedBatch::Speculation::kNo) {
      serving.time_per_token_ms = serving.tokens_per_s = serving.joules_per_million_tokens =
          serving.cost_per_million_tokens = std::nullopt;
      serving.advice.emplace_back(
          "A step is one round of speculation, drafts included. The trace does not say how many "
          "tokens are accepted, so there are no per-token figures: divide the step by the engine's "
          "mean accepted length.");
      continue;
    }
    serving.time_per_token_ms = kind.real_ms;
    const double tokens = kind.tokens.value_or(0);
    if (tokens == 0 || kind.real_ms <= 0) continue;
    const double gpus = own.collectives.empty() ? 1 : std::max(1U, own.timeline.world_size);
    serving.tokens_per_s = 1e3 * tokens / kind.real_ms;
    if (answer.power)
      serving.joules_per_million_tokens = 1e6 * gpus * answer.power->energy_j / tokens;
    Outcome step{.step_ms = kind.real_ms, .gpu = answer.gpu, .gpus = gpus};
    Prices(options.prices).charge(step);
    if (step.cost_per_million_steps)
      serving.cost_per_million_tokens = *step.cost_per_million_steps / tokens;
  }
  report.serving = std::move(serving);
  if (const std::optional<ServedBatch>& batch = workload.steps.list[0].batch)
    report.step.kind = batch->kind;
}

}  // namespace ridgeline
