#include "ui/render/verification.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"
#include "report/results/verification_fields.h"
#include "ui/render/json.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxPlacesShown = 6;

std::string count_of_steps(size_t steps) {
  return format_count(static_cast<double>(steps), "step");
}

std::string first_few(std::vector<std::string> names) {
  if (names.size() <= kMaxPlacesShown) return join(names, ", ");
  return fmt::format("{} and {} more", join(std::span(names).first(kMaxPlacesShown), ", "),
                     names.size() - kMaxPlacesShown);
}

void write_blind_spots(Screen& screen, const Verification& of) {
  std::vector<std::string> lines;
  for (const CodeLine& place : of.lines_not_run)
    lines.push_back(fmt::format("{}({})", place.file, place.line));
  if (!lines.empty()) {
    screen.paragraph(
        "These edited lines never ran, so they are not checked: " + first_few(lines) + ".",
        Screen::Tone::kWarning);
  }
  if (!of.native_files.empty()) {
    screen.paragraph(
        "Both versions used the same build, unless the job's command makes it. So these may not be "
        "checked: " +
            first_few(of.native_files) + ".",
        Screen::Tone::kWarning);
  }
  if (!of.untracked_files.empty()) {
    screen.paragraph(
        "Both versions shared these untracked files: " + first_few(of.untracked_files) + ".",
        Screen::Tone::kQuiet);
  }
}

void write_changed_places(Screen& screen, const char* title,
                          const std::vector<ChangedPlace>& places) {
  std::vector<Screen::Cells> rows;
  bool has_memory = false;
  for (const ChangedPlace& place :
       std::span(places).first(std::min(places.size(), kMaxPlacesShown))) {
    const bool holds_memory = place.before_mib + place.after_mib > 0;
    has_memory |= holds_memory;
    rows.push_back(
        {format_ms(place.before_ms), format_ms(place.after_ms),
         holds_memory ? fmt::format("{:+.0f} MiB", place.after_mib - place.before_mib) : "",
         place.file.empty() ? place.name
                            : fmt::format("{}({}): {}{}", place.file, place.line, place.name,
                                          place.is_removed ? ", in the base" : "")});
  }
  screen.gap();
  screen.table({{"Before", Fit::kRight},
                {"After", Fit::kRight},
                {has_memory ? "Memory" : "", Fit::kRight},
                {title, Fit::kWrap}},
               rows);
}

}  // namespace

std::string describe_agreement(const Agreement& agreement) {
  if (!agreement.is_same())
    return "The results differ: " + agreement.reason + (agreement.reason.ends_with('.') ? "" : ".");
  if (agreement.outcome == Agreement::Outcome::kIdentical) return "The results are identical.";
  if (agreement.value_steps == 0)
    return "The results are statistically similar. The job is not deterministic, so a closer check "
           "is impossible.";
  if (agreement.precision == agreement.base_precision)
    return "The results are the same up to rounding.";
  return fmt::format(
      "The results are the same up to rounding: the edit computes in {}, and the base in {}.",
      agreement.precision, agreement.base_precision);
}

std::string describe_reach(const Agreement& agreement) {
  std::string text =
      agreement.reached_end
          ? fmt::format("That covers the whole run, of {}.", count_of_steps(agreement.steps))
          : fmt::format("That covers the first {}, and not the rest of the run.",
                        count_of_steps(agreement.steps));
  if (agreement.value_steps > 0 && agreement.value_steps < agreement.steps) {
    text += fmt::format(
        " After step {} the job amplifies any rounding, so only its data, its settings and the "
        "average size of its losses and gradients were compared.",
        agreement.value_steps);
  }
  if (agreement.planned_steps > 0) {
    text += fmt::format(" The learning rates also agree for the scheduler's next {}.",
                        count_of_steps(agreement.planned_steps));
  }
  return text;
}

std::string describe_speed(const Speed& speed) {
  const Range& range = speed.speedup_range;
  const std::string times = fmt::format("a step takes {} instead of {}", format_ms(speed.step_ms),
                                        format_ms(speed.base_step_ms));
  if (speed.is_slower()) {
    return fmt::format("It is {:.2f}x slower ({:.2f}-{:.2f}): {}.", 1 / speed.speedup(),
                       1 / range.high, 1 / range.low, times);
  }
  if (speed.is_faster()) {
    return fmt::format("It is {:.2f}x faster ({:.2f}-{:.2f}): {}.", speed.speedup(), range.low,
                       range.high, times);
  }
  return fmt::format("Any change in speed is within the noise ({:.2f}x-{:.2f}x): {}.", range.low,
                     range.high, times);
}

std::string render_verification(const Verification& verification, ScreenStyle style) {
  constexpr size_t kShortCommit = 12;
  const Agreement& agreement = verification.agreement;
  Screen screen(style);
  screen.paragraph(describe_agreement(agreement), Screen::Tone::kStrong);
  if (agreement.is_same()) {
    screen.paragraph(describe_reach(agreement));
    write_blind_spots(screen, verification);
  }
  if (verification.speed)
    screen.paragraph(describe_speed(*verification.speed), Screen::Tone::kStrong);
  if (!verification.why_untimed.empty() && agreement.is_same())
    screen.paragraph("Its speed is not known: " + verification.why_untimed + ".");
  if (verification.peak_mib && verification.base_peak_mib) {
    screen.paragraph(fmt::format("Peak memory is {} MiB instead of {}.",
                                 format_count(*verification.peak_mib),
                                 format_count(*verification.base_peak_mib)));
  }
  const std::string base = verification.base.substr(0, kShortCommit);
  screen.paragraph(verification.changed_files.empty()
                       ? fmt::format("No tracked file differs from the base, {}.", base)
                       : fmt::format("The edit changes {} since {}.",
                                     first_few(verification.changed_files), base),
                   Screen::Tone::kQuiet);
  write_changed_places(screen, "Module, on the GPU", verification.modules);
  write_changed_places(screen, "Line, on the GPU", verification.gpu_lines);
  write_changed_places(screen, "Line, on the host", verification.host_lines);
  return std::move(screen).finish();
}

std::string to_json(const Verification& verification) { return json_of(verification); }

}  // namespace ridgeline
