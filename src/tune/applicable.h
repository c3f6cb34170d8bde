#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

/// A fix that the hooks can apply to a job from outside (python/ridgeline/hooks/fixes).
struct Applicable {
  std::string_view id;
  std::string_view clues;  // words, between bars, of the errors that it is known to cause
};

/// Those most likely to crash a job, or to slow it, come first.
std::span<const Applicable> applicable_fixes();

/// "workers" of "workers=4".
std::string_view id_of(std::string_view choice);
bool changes_numerics(std::string_view choice);

/// Checks lists such as "amp,workers=4", and gives one fix a word, in order. Throws `Error`.
std::vector<std::string> applicable_choices(std::span<const std::string> lists);

}  // namespace ridgeline
