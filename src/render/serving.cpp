#include "render/serving.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"
#include "render/predictions.h"

namespace ridgeline {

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
  std::vector<std::string> facts;
  if (serving.time_to_first_token_ms)
    facts.push_back(fmt::format("the first token takes {} with no queue",
                                format_ms(*serving.time_to_first_token_ms)));
  if (serving.time_per_token_ms)
    facts.push_back(
        fmt::format("each token in decoding takes {}", format_ms(*serving.time_per_token_ms)));
  if (serving.tokens_per_s)
    facts.push_back(format_count(*serving.tokens_per_s) + " tokens a second go through");
  if (serving.joules_per_million_tokens)
    facts.push_back(fmt::format("a million take {} kJ",
                                format_figure(*serving.joules_per_million_tokens / 1e3)));
  if (serving.cost_per_million_tokens)
    facts.push_back(
        fmt::format("a million cost {}", format_figure(*serving.cost_per_million_tokens)));
  screen.gap();
  if (!facts.empty())
    screen.paragraph(fmt::format("With {}, {}.", serving.engine, join(facts, "; ")));
  if (serving.decode_bound_ms) {
    screen.paragraph(fmt::format(
        "Decoding reads {} of weights and {} of cache, which takes at least {}: it "
        "runs at {} of that bound.",
        format_bytes(*serving.weight_bytes),
        serving.kv_cache_bytes ? format_bytes(*serving.kv_cache_bytes) : "an unknown amount",
        format_ms(*serving.decode_bound_ms),
        format_percent(*serving.decode_bound_ms / *serving.time_per_token_ms)));
  }
  for (const std::string& line : serving.advice) screen.paragraph(line);
  if (rows.size() > 1)
    screen.paragraph("--kind gives the whole report for one kind.", Screen::Tone::kQuiet);
}

}  // namespace ridgeline
