#pragma once

#include <string>
#include <vector>

#include "search/tune/tuning.h"
#include "ui/render/screen.h"

namespace ridgeline {

std::string describe_trial_start(size_t trials_before, const std::vector<std::string>& apply);
std::string describe_trial_end(const Tuning& so_far);
/// `job` stands for the job's own command.
std::string render_tuning(const Tuning& tuning, ScreenStyle style, std::string_view job);
std::string to_json(const Tuning& tuning);
std::string to_html(const Tuning& tuning);

}  // namespace ridgeline
