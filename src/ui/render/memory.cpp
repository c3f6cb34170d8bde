#include "ui/render/memory.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"
#include "job/memory/footprint.h"
#include "ui/render/predictions.h"

namespace ridgeline {

std::string format_mib(double mib) {
  return mib >= 1024 ? format_figure(mib / 1024) + " GiB" : format_figure(mib) + " MiB";
}

std::string describe_memory(const MemoryUse& use) {
  constexpr std::array kNames{"weights",     "gradients", "optimizer",
                              "activations", "KV cache",  "other"};
  std::vector<std::string> parts;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (use.*kMemoryUses[i] > 0.005 * use.total_mib())
      parts.push_back(fmt::format("{} {}", kNames[i], format_mib(use.*kMemoryUses[i])));
  }
  return join(parts, ", ") +
         (use.fragmentation_mib > 0
              ? fmt::format("; {} more is reserved but free", format_mib(use.fragmentation_mib))
              : "");
}

void write_largest(Screen& screen, const std::vector<LargeTensor>& tensors, size_t top) {
  std::vector<Screen::Cells> rows;
  for (const LargeTensor& tensor : std::span(tensors).first(std::min(top, tensors.size())))
    rows.push_back({std::string(without_prefix(tensor.op, "aten::")),
                    format_mib(tensor.count * tensor.each_mib), format_count(tensor.count),
                    tensor.source});
  screen.gap();
  screen.table({{"Largest tensors", Fit::kCut},
                {"Size", Fit::kRight},
                {"Tensors", Fit::kRight},
                {"", Fit::kWrap}},
               rows);
}

void write_remedies(Screen& screen, const std::vector<MemoryRemedy>& remedies,
                    std::string_view basis) {
  std::vector<Screen::Cells> rows;
  std::vector<Advice> changes;
  for (const MemoryRemedy& remedy : remedies) {
    rows.push_back({remedy.id, format_mib(remedy.peak_mib), remedy.cost});
    changes.push_back({.id = remedy.id, .how = remedy.how});
  }
  screen.gap();
  screen.table({{"Would fit, cheapest first", Fit::kLeft},
                {"Peak, about", Fit::kRight},
                {"Costs", Fit::kWrap}},
               rows);
  screen.paragraph(
      std::string(
          rows.empty()
              ? "No change that ridgeline knows would fit. Shorten the input, or use a larger GPU."
              : basis),
      Screen::Tone::kQuiet);
  write_how(screen, changes);
}

void write_out_of_memory(Screen& screen, const OutOfMemory& crash) {
  const char* when = crash.phase == "loading"     ? "before its first step"
                     : crash.phase == "optimizer" ? "in the optimizer"
                     : crash.phase == "forward"   ? "in the forward pass"
                                                  : "in the backward pass";
  screen.paragraph(fmt::format("The job ran out of memory {}. It needs about {}, and has {}.", when,
                               format_mib(crash.needed_mib), format_mib(crash.capacity_mib)),
                   Screen::Tone::kStrong);
  screen.paragraph(
      fmt::format("It asked for {} more{}. In use: {}.", format_mib(crash.requested_mib),
                  crash.source.empty() ? "" : " at " + crash.source, describe_memory(crash.held)));
  write_remedies(screen, crash.remedies, "These are modelled, from the part of the step that ran.");
  write_largest(screen, crash.largest, 5);
}

}  // namespace ridgeline
