#pragma once

#include "ridgeline/results/report.h"
#include "search/verify/referee.h"

namespace ridgeline {

using ReportOn = std::function<Report(const std::string& recording)>;

/// Holds the working tree against a revision. Throws `Error` if it cannot tell.
Verification verify(const std::string& base, const std::vector<std::string>& command,
                    const VerifySettings& settings, TrialRunner& runner, const ReportOn& report_on,
                    const Say& say);

}  // namespace ridgeline
