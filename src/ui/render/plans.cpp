#include "ui/render/plans.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "report/results/plan_fields.h"
#include "ui/render/json.h"
#include "ui/render/predictions.h"
#include "ui/render/scatter.h"

namespace ridgeline {
namespace plan_text {

using Tone = Screen::Tone;

constexpr size_t kMaxAlternatives = 5;  // of each sort: other GPUs, and other layouts
constexpr size_t kMaxRuledOut = 4;

std::string gpus_of(const PlanCase& one) {
  return fmt::format("{} x {}", format_count(one.gpus), one.gpu);
}

std::string with_range(double ms, Range range) {
  return format_ms(ms) + " " + describe_range(ms, range);
}

std::string describe_memory(const PlanCase& one) {
  const MemoryUse& use = one.memory;
  std::vector<std::string> parts;
  for (const auto& [name, mib] : {std::pair{"weights", use.weights_mib},
                                  {"gradients", use.gradients_mib},
                                  {"optimiser", use.optimizer_mib},
                                  {"activations", use.activations_mib},
                                  {"cache", use.kv_cache_mib},
                                  {"other", use.other_mib + use.fragmentation_mib}}) {
    if (mib > 0) parts.push_back(fmt::format("{} {}", name, format_figure(mib / 1024)));
  }
  return fmt::format("{} GiB: {}", format_figure(one.memory_gib), join(parts, ", "));
}

std::string describe_running(const PlanCase& one) {
  return format_count(one.tokens_s_gpu, "token") + " a second" +
         (one.power_w ? fmt::format(", at {} W", format_count(*one.power_w)) : "");
}

void write_fact(Screen& screen, std::string_view name, const std::string& text) {
  constexpr size_t kNameWidth = 10;
  screen.paragraph(fmt::format("{:{}}{}", name, kNameWidth, text), Tone::kPlain, kNameWidth);
}

void write_best(Screen& screen, const ServingCase& best) {
  screen.paragraph(
      fmt::format("{}, as {} in {}: {} to the first token, then {} for each.{}", gpus_of(best),
                  best.layout, best.engine, format_ms(best.ttft_ms), format_ms(best.tpot_ms),
                  best.cost_per_hour
                      ? fmt::format(" It costs {} an hour, or {} for a million output tokens.",
                                    format_figure(*best.cost_per_hour),
                                    format_small(*best.cost_per_million_tokens))
                      : ""),
      Tone::kStrong);
  const auto spread = [](const Percentiles& times) {
    return fmt::format("; p50 {}, p90 {}, p99 {}", format_ms(times.p50_ms), format_ms(times.p90_ms),
                       format_ms(times.p99_ms));
  };
  write_fact(screen, "TTFT", with_range(best.ttft_ms, best.ttft_ms_range) + spread(best.ttft));
  write_fact(screen, "TPOT", with_range(best.tpot_ms, best.tpot_ms_range) + spread(best.tpot));
  write_fact(screen, "A server",
             fmt::format("runs {} at once, and has room for {}; {} weights, {} cache",
                         format_count(std::max(1.0, best.running_requests), "request"),
                         format_count(best.most_requests), best.weights, best.kv_dtype));
  write_fact(screen, "A GPU", "outputs " + describe_running(best));
  if (!best.why_not_fewer.empty())
    write_fact(screen, "No fewer", "with a server less, " + best.why_not_fewer);
}

void write_best(Screen& screen, const TrainingCase& best) {
  screen.paragraph(
      fmt::format("{}, as {} in {}: {} a step{}{}.", gpus_of(best), best.layout, best.engine,
                  with_range(best.step_ms, best.step_ms_range),
                  best.days ? fmt::format(", and {} days in all", format_figure(*best.days)) : "",
                  best.cost ? ", at a cost of " + format_figure(*best.cost) : ""),
      Tone::kStrong);
  const auto part = [&](double ms) { return format_percent(ms / best.step_ms); };
  write_fact(screen, "Time",
             fmt::format("compute {}, exposed communication {}, bubble {}, waiting for the host {}",
                         part(best.time.compute_ms), part(best.time.communication_ms),
                         part(best.time.bubble_ms), part(best.time.host_ms)));
  write_fact(screen, "Batch",
             fmt::format("{} x {} x {}; {}", format_count(best.replicas, "replica"),
                         best.microbatches == 1 ? "1 microbatch"
                                                : format_count(best.microbatches) + " microbatches",
                         format_count(best.microbatch, "sample"),
                         best.recompute == "none" ? "nothing is recomputed"
                         : best.recomputed_layers > 0
                             ? "it recomputes " + format_count(best.recomputed_layers, "layer")
                             : "it recomputes selectively"));
  write_fact(screen, "A GPU",
             fmt::format("takes {}; MFU {}", describe_running(best), format_percent(best.mfu)));
  if (best.host_memory_gib)
    write_fact(
        screen, "A host",
        fmt::format("holds {} GiB of what is offloaded", format_figure(*best.host_memory_gib)));
}

void write_launch(Screen& screen, const PlanCase& best) {
  screen.code(best.launch);
  if (best.launch_file.empty()) return;
  screen.gap();
  screen.code("# " + best.launch_file);
  for (const std::string_view line : split(best.launch_file_text, '\n')) screen.code(line);
}

/// A figure by which cases are compared.
struct Measure {
  std::string_view heading;
  std::string_view title;
  double value = 0;
};

Measure cost_of(const PlanCase& one, bool is_priced) {
  return is_priced ? Measure{"Cost/1M", "Cost of a million tokens",
                             one.cost_per_million_tokens.value_or(0)}
                   : Measure{"GPU-h/1M", "GPU-hours for a million tokens",
                             one.gpu_hours_per_million_tokens};
}

/// The last two are the time and the cost that are drawn.
std::array<Measure, 3> measures_of(const ServingCase& one, bool is_priced) {
  const Measure first{"TTFT ms", "ms to the first token", one.ttft_ms};
  const Measure later{"TPOT ms", "ms for each output token", one.tpot_ms};
  return {one.tpot_ms > 0 ? first : later, one.tpot_ms > 0 ? later : first,
          cost_of(one, is_priced)};
}

std::array<Measure, 3> measures_of(const TrainingCase& one, bool is_priced) {
  return {Measure{"GiB", "", one.memory_gib},
          one.days ? Measure{"Days", "days", *one.days}
                   : Measure{"Step ms", "ms for a step", one.step_ms},
          one.days && is_priced ? Measure{"Cost", "Cost of the run", one.cost.value_or(0)}
                                : cost_of(one, is_priced)};
}

template <typename Case>
void write_alternatives(Screen& screen, const std::vector<Case>& cases) {
  const bool is_priced = cases[0].cost_per_hour.has_value();
  const bool has_one_gpu = !any_in(cases, [&](const Case& one) { return one.gpu != cases[0].gpu; });
  std::array<size_t, 2> room{kMaxAlternatives, 1 + (has_one_gpu ? 2 : 1) * kMaxAlternatives};
  std::vector<Screen::Cells> rows;
  std::vector<ScatterPoint> points;
  for (const Case& one : cases) {
    size_t& left = room[one.gpu == cases[0].gpu];
    if (left == 0 || (is_priced && !one.cost_per_hour)) continue;
    --left;
    const char mark = static_cast<char>('a' + rows.size());
    const auto [other, time, cost] = measures_of(one, is_priced);
    rows.push_back({{mark},
                    gpus_of(one),
                    one.layout,
                    format_figure(other.value),
                    format_figure(time.value),
                    format_small(cost.value),
                    one.lost_because});
    if (cost.value > 0) points.push_back({mark, time.value, cost.value});
  }
  if (rows.size() < 2) return;
  const auto [other, time, cost] = measures_of(cases[0], is_priced);
  screen.gap();
  screen.table({{"", Fit::kLeft},
                {"GPUs", Fit::kLeft},
                {"Layout", Fit::kLeft},
                {other.heading, Fit::kRight},
                {time.heading, Fit::kRight},
                {cost.heading, Fit::kRight},
                {"Why it lost", Fit::kWrap}},
               rows);
  screen.gap();
  if (points.size() > 2) write_scatter(screen, points, time.title, cost.title);
}

template <typename Case>
void write_ruled_out(Screen& screen, const std::vector<Case>& cases) {
  std::vector<Screen::Cells> rows;
  for (const Case& one : std::span(cases).first(std::min(cases.size(), kMaxRuledOut)))
    rows.push_back({gpus_of(one), one.layout, one.obstacle});
  screen.gap();
  screen.table({{"Ruled out", Fit::kLeft}, {"Layout", Fit::kLeft}, {"Why", Fit::kWrap}}, rows);
}

template <typename Case>
std::string render(const Plan<Case>& plan, ScreenStyle style) {
  Screen screen(style);
  if (plan.cases.empty()) {
    screen.paragraph(plan.impossible, Tone::kStrong);
  } else {
    const Case& best = plan.cases[0];
    if (!best.obstacle.empty())
      screen.paragraph("This layout fails: " + best.obstacle + ".", Tone::kWarning);
    write_best(screen, best);
    write_fact(screen, "Memory", describe_memory(best));
    if (!best.unchecked.empty())
      write_fact(screen, "Modelled", "no measurement checks " + join(best.unchecked, ", "));
    screen.gap();
    write_launch(screen, best);
    write_alternatives(screen, plan.cases);
  }
  write_ruled_out(screen, plan.ruled_out);
  screen.gap();
  screen.paragraph(
      fmt::format("{}B parameters; {} weighed. {}", format_figure(plan.parameters / 1e9),
                  format_count(plan.tried, "layout"), join(plan.assumptions, " ")),
      Tone::kQuiet);
  return std::move(screen).finish();
}

}  // namespace plan_text

std::string render_plan(const ServingPlan& plan, ScreenStyle style) {
  return plan_text::render(plan, style);
}
std::string render_plan(const TrainingPlan& plan, ScreenStyle style) {
  return plan_text::render(plan, style);
}

std::string to_json(const ServingPlan& plan) { return json_of(plan); }
std::string to_json(const TrainingPlan& plan) { return json_of(plan); }

}  // namespace ridgeline
