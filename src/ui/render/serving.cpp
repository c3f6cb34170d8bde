#include "ui/render/serving.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"
#include "ui/render/predictions.h"

namespace ridgeline {
namespace {

std::string describe_speed(const Serving& serving, bool with_energy) {
  std::vector<std::string> sentences;
  if (serving.engine != "a server") sentences.push_back("The engine is " + serving.engine + ".");
  if (serving.time_to_first_token_ms)
    sentences.push_back(fmt::format("With no queue, the first token takes {} (TTFT).",
                                    format_ms(*serving.time_to_first_token_ms)));
  if (serving.time_per_token_ms)
    sentences.push_back(
        fmt::format("Each decoded token takes {} (TPOT).", format_ms(*serving.time_per_token_ms)));
  if (serving.tokens_per_s)
    sentences.push_back(
        fmt::format("Throughput is {} tokens/s.", format_count(*serving.tokens_per_s)));
  std::vector<std::string> costs;
  if (with_energy && serving.joules_per_million_tokens)
    costs.push_back(
        fmt::format("take {} kJ", format_figure(*serving.joules_per_million_tokens / 1e3)));
  if (serving.cost_per_million_tokens)
    costs.push_back("cost " + format_cost(*serving.cost_per_million_tokens));
  if (!costs.empty()) sentences.push_back("A million tokens " + join(costs, ", and ") + ".");
  return join(sentences, " ");
}

}  // namespace

void write_serving(Screen& screen, const Report& report) {
  if (!report.serving) return;
  const auto count = [](std::optional<double> value) { return value ? format_count(*value) : ""; };
  std::vector<Screen::Cells> rows;
  for (const StepKind& kind : report.step.kinds) {
    rows.push_back({kind.name, format_count(static_cast<double>(kind.count)), count(kind.requests),
                    count(kind.tokens), count(kind.context_tokens), format_ms(kind.real_ms),
                    kind.verdict.bound,
                    kind.fixes.empty() ? ""
                                       : fmt::format("{}: {}", marked_id(kind.fixes[0]),
                                                     format_ms(kind.fixes[0].step_ms))});
  }
  screen.gap();
  screen.table({{"Kind", Fit::kLeft},
                {"Steps", Fit::kRight},
                {"Requests", Fit::kRight},
                {"Tokens", Fit::kRight},
                {"Context", Fit::kRight},
                {"Step", Fit::kRight},
                {"Bound", Fit::kLeft},
                {"Best fix", Fit::kWrap}},
               rows);

  const Serving& serving = *report.serving;
  screen.gap();
  screen.paragraph(describe_speed(serving, screen.shows_details()));
  if (serving.decode_bound_ms) {
    screen.paragraph(fmt::format(
        "Decoding reads {} of weights and {} of KV cache, which takes at least {}{}.",
        format_bytes(*serving.weight_bytes),
        serving.kv_cache_bytes ? format_bytes(*serving.kv_cache_bytes) : "an unknown amount",
        format_ms(*serving.decode_bound_ms),
        serving.time_per_token_ms
            ? fmt::format(", so it reaches {} of the memory roofline",
                          format_percent(*serving.decode_bound_ms / *serving.time_per_token_ms))
            : ""));
  }
  for (const std::string& line : serving.advice) screen.paragraph(line);
  if (rows.size() > 1)
    screen.paragraph("--kind gives the full report for one kind of step.", Screen::Tone::kQuiet);
}

}  // namespace ridgeline
