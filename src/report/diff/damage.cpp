#include "report/diff/damage.h"

#include <fmt/core.h>

#include "base/text.h"

namespace ridgeline {

std::optional<Note> damage_in(const Timeline& timeline) {
  const Defects& defects = timeline.defects;
  const auto exceeds = [&](Defect defect, double share_of_kernels) {
    return static_cast<double>(defects[defect].count) >
           share_of_kernels * static_cast<double>(timeline.gpu.size());
  };
  // Sound traces have a few wild times, and end before their last launches have run.
  const char* fault =
      defects.is_cut_short() ? "is cut short"
      : exceeds(Defect::kBrokenEvent, 0) || exceeds(Defect::kBrokenEnvelope, 0)
          ? "has text that cannot be read"
      : exceeds(Defect::kBrokenRow, 0.01) || exceeds(Defect::kDroppedRecord, 0.01) ||
              exceeds(Defect::kUnusableTime, 0.05) || exceeds(Defect::kLaunchWithoutKernel, 0.25)
          ? "has lost many of its events"
          : nullptr;
  if (fault == nullptr) return std::nullopt;
  return Note{std::string(kUnsoundDiff), 1,
              fmt::format("{} {}. Copy or record it again.", timeline.path, fault)};
}

std::optional<Note> lost_rank(const Note& skipped, const std::string& read_path) {
  const auto without_digits = [](std::string text) {
    std::erase_if(text, is_digit);
    return text;
  };
  const std::string_view cause = without_prefix(skipped.message, "Skipped ");
  const bool is_named_alike =
      without_digits(std::string(cause)).starts_with(without_digits(read_path) + ": ");
  const bool is_damaged_alike =
      contains(cause, read_path.substr(std::min(read_path.rfind('.'), read_path.size())) + ": ") &&
      contains_any(cause, {"it is empty", "cut short", "damaged"});
  if (contains(cause, "it is a prediction") || (!is_named_alike && !is_damaged_alike))
    return std::nullopt;
  return Note{std::string(kUnsoundDiff), 1, "A rank is missing. " + std::string(cause)};
}

}  // namespace ridgeline
