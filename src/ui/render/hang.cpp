#include "ui/render/hang.h"

#include <fmt/core.h>

#include <span>

#include "base/units.h"
#include "report/results/rank_lists.h"

namespace ridgeline {

void write_hang(Screen& screen, const Hang& hang) {
  constexpr size_t kMaxPlaces = 8;
  constexpr size_t kMaxFrames = 8;
  screen.paragraph(hang.evidence, Screen::Tone::kStrong);
  screen.paragraph(hang.how);
  const size_t shown = std::min(hang.stacks.size(), kMaxPlaces);
  for (const RankStack& stack : std::span(hang.stacks).first(shown)) {
    screen.gap();
    screen.paragraph(
        fmt::format("{}, rank{} {}: {}", stack.is_culprit ? "To blame" : "Waiting",
                    stack.ranks.size() == 1 ? "" : "s", list_ranks(stack.ranks), stack.state),
        Screen::Tone::kPlain, 2);
    // A waiting rank's stack says less, and there may be many.
    if (!stack.is_culprit && !stack.place.empty()) screen.code("  " + stack.place);
    if (!stack.is_culprit) continue;
    const auto place = std::ranges::find(stack.frames, stack.place);
    const auto outer = static_cast<size_t>(place - stack.frames.begin());
    const size_t end = std::min(stack.frames.size(), outer + 2);
    for (size_t i = end - std::min(end, kMaxFrames); i < end; ++i)
      screen.code("  " + stack.frames[i]);
    if (end < stack.frames.size()) screen.code("  ... " + stack.frames.back());
  }
  screen.gap();
  if (shown == hang.stacks.size()) return;
  screen.paragraph(
      fmt::format("--json has {} and every stack.",
                  format_count(static_cast<double>(hang.stacks.size() - shown), "more place")),
      Screen::Tone::kQuiet);
  screen.gap();
}

}  // namespace ridgeline
