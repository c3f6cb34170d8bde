#include "ui/render/plans.h"

#include <fmt/core.h>

#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "report/results/plan_fields.h"
#include "ui/render/json.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace plan_text {

using Tone = Screen::Tone;

constexpr size_t kMaxAlternatives = 5;  // of each sort: other GPUs, and other layouts
constexpr size_t kMaxRuledOut = 4;
constexpr double kClose = 1.25;      // times the best case's cost, or its time
constexpr size_t kMaxShortList = 4;  // so few GPUs were named, and each is owed an answer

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
                                  {"optimizer", use.optimizer_mib},
                                  {"activations", use.activations_mib},
                                  {"KV cache", use.kv_cache_mib},
                                  {"other", use.other_mib + use.fragmentation_mib}}) {
    if (mib > 0) parts.push_back(fmt::format("{} {}", name, format_figure(mib / 1024)));
  }
  return fmt::format("{} GiB: {}", format_figure(one.memory_gib), join(parts, ", "));
}

std::string describe_running(const Screen& screen, const PlanCase& one) {
  return format_count(one.tokens_s_gpu) + " tokens/s" +
         (one.power_w && screen.shows_details()
              ? fmt::format(", at {} W", format_count(*one.power_w))
              : "");
}

std::string describe_days(double days) {
  if (days >= 2) return format_figure(days) + " days";
  return days * 24 >= 1 ? format_figure(days * 24) + " hours"
                        : format_figure(days * 24 * 60) + " minutes";
}

void write_fact(Screen& screen, std::string_view name, const std::string& text) {
  constexpr size_t kNameWidth = 10;
  screen.paragraph(fmt::format("{:{}}{}", name, kNameWidth, text), Tone::kPlain, kNameWidth);
}

void write_best(Screen& screen, const ServingCase& best) {
  screen.paragraph(
      fmt::format("{} with {} in {}: {} to the first token, then {} per token.{}", gpus_of(best),
                  best.layout, best.engine, format_ms(best.ttft_ms), format_ms(best.tpot_ms),
                  best.cost_per_hour
                      ? fmt::format(" It costs {} per hour, or {} per million output tokens.",
                                    format_cost(*best.cost_per_hour),
                                    format_cost(*best.cost_per_million_tokens))
                      : ""),
      Tone::kStrong);
  const auto spread = [](const Percentiles& times) {
    return fmt::format("; p50 {}, p90 {}, p99 {}", format_ms(times.p50_ms), format_ms(times.p90_ms),
                       format_ms(times.p99_ms));
  };
  write_fact(screen, "TTFT", with_range(best.ttft_ms, best.ttft_ms_range) + spread(best.ttft));
  write_fact(screen, "TPOT", with_range(best.tpot_ms, best.tpot_ms_range) + spread(best.tpot));
  write_fact(screen, "Replica",
             fmt::format("runs {} at once, and has room for {}; {} weights, {} KV cache",
                         format_count(std::max(1.0, best.running_requests), "request"),
                         format_count(best.most_requests), best.weights, best.kv_dtype));
  write_fact(screen, "Per GPU", describe_running(screen, best) + " of output");
  if (!best.why_not_fewer.empty())
    write_fact(screen, "Minimum", "with one replica fewer, " + best.why_not_fewer);
}

void write_best(Screen& screen, const TrainingCase& best) {
  screen.paragraph(fmt::format("{} with {} in {}: {} per step{}{}.", gpus_of(best), best.layout,
                               best.engine, with_range(best.step_ms, best.step_ms_range),
                               best.days ? ", and " + describe_days(*best.days) + " in all" : "",
                               best.cost ? ", at a cost of " + format_cost(*best.cost) : ""),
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
  write_fact(screen, "Per GPU",
             fmt::format("{}; MFU {}", describe_running(screen, best), format_percent(best.mfu)));
  if (best.host_memory_gib)
    write_fact(
        screen, "Host",
        fmt::format("holds {} GiB of offloaded state", format_figure(*best.host_memory_gib)));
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
  std::string text;
};

Measure cost_of(const PlanCase& one) {
  return one.cost_per_million_tokens
             ? Measure{"Per 1M tokens", format_cost(*one.cost_per_million_tokens)}
             : Measure{"GPU-h/1M tokens", format_small(one.gpu_hours_per_million_tokens)};
}

std::array<Measure, 3> measures_of(const ServingCase& one) {
  return {Measure{"TTFT", format_ms(one.ttft_ms)}, {"TPOT", format_ms(one.tpot_ms)}, cost_of(one)};
}

std::array<Measure, 3> measures_of(const TrainingCase& one) {
  return {
      Measure{"GiB", format_figure(one.memory_gib)},
      one.days ? Measure{"Run", describe_days(*one.days)} : Measure{"Step", format_ms(one.step_ms)},
      one.cost ? Measure{"Cost", format_cost(*one.cost)} : cost_of(one)};
}

double time_of(const ServingCase& one) { return one.tpot_ms > 0 ? one.tpot_ms : one.ttft_ms; }
double time_of(const TrainingCase& one) { return one.step_ms; }

template <typename Case>
bool is_close(const Plan<Case>& plan, const Case& one) {
  const auto score = [&](const Case& of) {
    return plan.goal == "time"
               ? time_of(of)
               : of.cost_per_million_tokens.value_or(of.gpu_hours_per_million_tokens);
  };
  return score(one) <= kClose * score(plan.cases[0]);
}

/// The GPUs that need a row however badly they did: all those of a short list.
template <typename Case>
std::set<std::string> gpus_owed_a_row(const Plan<Case>& plan) {
  std::set<std::string> gpus;
  for (const Case& one : plan.cases) gpus.insert(one.gpu);
  for (const Case& one : plan.ruled_out) gpus.insert(one.gpu);
  if (gpus.size() > kMaxShortList) gpus.clear();
  return gpus;
}

/// Takes the GPUs that it shows out of `owed`. Returns how many cases were not close.
template <typename Case>
size_t write_alternatives(Screen& screen, const Plan<Case>& plan, std::set<std::string>& owed) {
  const Case& best = plan.cases[0];
  const bool has_one_gpu =
      !any_in(plan.cases, [&](const Case& one) { return one.gpu != best.gpu; });
  std::array<size_t, 2> room{kMaxAlternatives, 1 + (has_one_gpu ? 2 : 1) * kMaxAlternatives};
  std::vector<Screen::Cells> rows;
  size_t distant = 0;
  for (const Case& one : plan.cases) {
    size_t& left = room[one.gpu == best.gpu];
    if (left == 0 || (best.cost_per_hour && !one.cost_per_hour)) continue;
    --left;
    if (owed.erase(one.gpu) == 0 && !is_close(plan, one) && !screen.shows_details()) {
      ++distant;
      continue;
    }
    Screen::Cells& row = rows.emplace_back(Screen::Cells{gpus_of(one), one.layout});
    for (Measure& measure : measures_of(one)) row.push_back(std::move(measure.text));
    row.push_back(one.lost_because);
  }
  std::vector<Screen::Heading> headings{{"GPUs", Fit::kLeft}, {"Layout", Fit::kLeft}};
  for (const Measure& measure : measures_of(best))
    headings.push_back({measure.heading, Fit::kRight});
  headings.push_back({"Why it lost", Fit::kWrap});
  screen.gap();
  if (rows.size() > 1) screen.table(headings, rows);
  return distant;
}

/// Returns how many it leaves for --details.
template <typename Case>
size_t write_ruled_out(Screen& screen, const Plan<Case>& plan, std::set<std::string> owed) {
  const bool shows_all = screen.shows_details() || plan.cases.empty();
  std::vector<Screen::Cells> rows;
  for (const Case& one : plan.ruled_out) {
    if (rows.size() < kMaxRuledOut && (shows_all || owed.erase(one.gpu) > 0))
      rows.push_back({gpus_of(one), one.layout, one.obstacle});
  }
  screen.gap();
  screen.table({{"Ruled out", Fit::kLeft}, {"Layout", Fit::kLeft}, {"Why", Fit::kWrap}}, rows);
  return std::min(plan.ruled_out.size(), kMaxRuledOut) - rows.size();
}

template <typename Case>
std::string render(const Plan<Case>& plan, ScreenStyle style) {
  Screen screen(style);
  std::set<std::string> owed = gpus_owed_a_row(plan);
  size_t hidden = 0;
  if (plan.cases.empty()) {
    screen.paragraph(plan.impossible, Tone::kStrong);
  } else {
    const Case& best = plan.cases[0];
    if (!best.obstacle.empty())
      screen.paragraph("This layout fails: " + best.obstacle + ".", Tone::kWarning);
    write_best(screen, best);
    write_fact(screen, "Memory", describe_memory(best));
    if (!best.unchecked.empty())
      write_fact(screen, "Modelled", "not yet validated: " + join(best.unchecked, ", "));
    screen.gap();
    write_launch(screen, best);
    hidden += write_alternatives(screen, plan, owed);
  }
  hidden += write_ruled_out(screen, plan, std::move(owed));
  screen.gap();
  if (hidden > 0)
    screen.paragraph(
        fmt::format("--details shows {} more that lost by a wide margin or broke a limit.", hidden),
        Tone::kQuiet);
  screen.paragraph(fmt::format("{}B parameters; {} tried. {}", format_figure(plan.parameters / 1e9),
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
