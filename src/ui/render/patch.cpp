#include "ui/render/patch.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/io/output_check.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "ui/render/markdown.h"
#include "ui/render/verification.h"

namespace ridgeline {
namespace {

/// Such as "train.py(12, 40)".
std::vector<std::string> places_of(const PatchEdit& edit) {
  std::vector<std::string> places;
  std::string_view file;
  for (const CodeLine& place : edit.places) {
    if (place.file == file)
      places.back().insert(places.back().size() - 1, fmt::format(", {}", place.line));
    else
      places.push_back(fmt::format("{}({})", place.file, place.line));
    file = place.file;
  }
  if (!edit.flags.empty()) places.push_back(join(edit.flags, " "));
  return places;
}

std::string run_time_line(const RunTimeGain& gain) {
  return fmt::format("import ridgeline; ridgeline.apply(\"{}\")", join(gain.apply, ","));
}

std::string describe_run_time(const RunTimeGain& gain) {
  return "One more line, before the model first runs, applies fixes that no edit can make. It "
         "needs ridgeline at run time, and is not in the patch. " +
         describe_speed(gain.speed);
}

/// A short job may end before it has won back the time to compile.
std::string describe_gain(const Patch& patch) {
  constexpr double kNoticeableS = 2;
  const std::optional<double> steps =
      steps_to_win_back(patch.start_up_s, patch.speed->base_step_ms - patch.speed->step_ms);
  if (!steps || patch.start_up_s < kNoticeableS) return describe_speed(*patch.speed);
  return fmt::format(
      "{} Its first start takes {} s longer, and it wins that back in {}. Each new shape may add "
      "to that.",
      describe_speed(*patch.speed), format_figure(patch.start_up_s), format_count(*steps, "step"));
}

std::string apply_command(const Patch& patch) {
  namespace fs = std::filesystem;
  if (patch.root == ".") return "git apply " + shell_quoted(patch.file);
  return fmt::format("git -C {} apply {}", shell_quoted(patch.root),
                     shell_quoted(fs::absolute(patch.file).string()));
}

std::string check_in_markdown(const Patch& patch) {
  const Agreement& agreement = *patch.agreement;
  std::string text = fmt::format("\n## The check\n\n{} {}\n", describe_agreement(agreement),
                                 describe_reach(agreement));
  if (agreement.outcome != Agreement::Outcome::kIdentical) {
    text += "\n| Quantity | Difference | Allowed | In step |\n|---|--:|--:|--:|\n";
    for (const Deviation& one : agreement.deviations) {
      if (one.difference == 0) continue;
      text += fmt::format("| {} | {:.3g}% | {:.3g}% | {} |\n", one.quantity, 100 * one.difference,
                          100 * one.tolerance, one.step);
    }
  }
  std::vector<std::string> versions;
  for (const std::string& version : patch.versions) versions.push_back(markdown_text(version));
  return text +
         fmt::format(
             "\nBoth versions ran with the same seeds, and with dropout at its mean. They were "
             "then timed in turn, {} times each, and the interval has 95% confidence.\n\n"
             "Measured on {}, with {}.\n",
             patch.speed->timings_ms.size(), patch.gpu.empty() ? "a CPU" : markdown_text(patch.gpu),
             join(versions, ", "));
}

}  // namespace

void write_patch(Screen& screen, const Patch& patch) {
  if (patch.edits.empty()) {
    screen.paragraph(fmt::format("No patch was written: {}{}", patch.why_none,
                                 patch.why_none.ends_with('.') ? "" : "."),
                     Screen::Tone::kStrong);
  } else {
    screen.paragraph("The patch has passed verify. " + describe_gain(patch), Screen::Tone::kStrong);
    screen.paragraph(describe_agreement(*patch.agreement) + " " + describe_reach(*patch.agreement));
    std::vector<Screen::Cells> rows;
    for (const PatchEdit& edit : patch.edits)
      rows.push_back({edit.id, format_percent(edit.share), join(places_of(edit), ", ")});
    screen.gap();
    screen.table({{"Edit", Fit::kLeft}, {"Share", Fit::kRight}, {"Where", Fit::kWrap}}, rows);
    screen.gap();
    if (!patch.file.empty()) screen.code(apply_command(patch));
    if (!patch.flags().empty())
      screen.code("Add to the job's command: " + join(patch.flags(), " "));
    screen.paragraph(patch.description_file + " describes it, for a pull request.");
  }
  for (const PatchEdit& edit : patch.left_out)
    screen.paragraph(fmt::format("No edit for {}: {}.", edit.id, edit.reason), Screen::Tone::kQuiet,
                     2);
  if (!patch.run_time) return;
  screen.gap();
  screen.paragraph(describe_run_time(*patch.run_time));
  screen.code(run_time_line(*patch.run_time));
}

std::string patch_file_text(const Patch& patch) { return std::string(kPatchHead) + patch.diff; }

std::string to_markdown(const Patch& patch) {
  std::string text = fmt::format(
      "{}# Make a step {:.2f}x faster\n\n{}\n\n## The edits\n\n"
      "| Where | Why | Step | Share |\n|---|---|--:|--:|\n",
      kDescriptionHead, patch.speed->speedup(), describe_gain(patch));
  std::string assumptions;
  for (const PatchEdit& edit : patch.edits) {
    std::vector<std::string> places;
    for (const std::string& place : places_of(edit)) places.push_back(markdown_name(place));
    text += fmt::format("| {} | {} | {} to {} | {} |\n", join(places, ", "), edit.reason,
                        format_ms(edit.before_ms), format_ms(edit.after_ms),
                        format_percent(edit.share));
    if (!edit.assumption.empty()) assumptions += "- " + edit.assumption + "\n";
  }
  text += "\nEach edit was timed on top of those above it. The lines are those before the patch.\n";
  if (!patch.flags().empty())
    text +=
        "\nAdd these flags to the job's command: " + markdown_name(join(patch.flags(), " ")) + "\n";
  if (!assumptions.empty()) text += "\n## What must stay true\n\n" + assumptions;
  text += check_in_markdown(patch);
  if (patch.run_time) {
    text += fmt::format("\n## A further gain\n\n{}\n\n    {}\n", describe_run_time(*patch.run_time),
                        run_time_line(*patch.run_time));
  }
  return text;
}

}  // namespace ridgeline
