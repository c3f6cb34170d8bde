#pragma once

#include <string>

#include "report/results/verification.h"
#include "ui/render/screen.h"

namespace ridgeline {

// Sentences.
std::string describe_agreement(const Agreement& agreement);
std::string describe_reach(const Agreement& agreement);
std::string describe_speed(const Speed& speed);

std::string render_verification(const Verification& verification, ScreenStyle style);
std::string to_json(const Verification& verification);
std::string to_html(const Verification& verification);

}  // namespace ridgeline
