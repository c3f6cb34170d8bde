#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ridgeline/changes.h"
#include "ridgeline/report.h"
#include "ridgeline/results/whatif.h"

namespace ridgeline {

/// Predicts the step after some changes. Of several ranks, it is the slowest one's.
/// Throws `Error` for unusable input, or an unknown fix.
WhatIf whatif(const std::vector<std::string>& paths, const Changes& changes = {},
              const Options& options = {});

std::string to_json(const WhatIf& whatif);
std::string to_html(const WhatIf& whatif);

}  // namespace ridgeline
