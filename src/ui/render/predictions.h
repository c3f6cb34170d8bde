#pragma once

#include <string>

#include "ridgeline/results/report.h"
#include "ui/render/screen.h"

// How predictions read in a terminal, in a report and in a what-if alike.
namespace ridgeline {

/// "(26-33)", in the unit in which `format_ms` gives `ms`.
std::string describe_range(double ms, Range range);
/// "2.80x faster", "1.04x slower"
std::string describe_change(double before_ms, double after_ms);
/// About three significant digits, however small.
std::string format_small(double value);
/// "$0.814", "$1,250"
std::string format_cost(double dollars);
/// "It is memory-bound."
std::string describe_bound(const Verdict& verdict);
/// "compute 22%, memory 70%, idle 8%"
std::string describe_time(const TimeSplit& time);

/// With a star for a fix that changes numerics, and two for a lossy one.
std::string marked_id(const Advice& fix);
void write_numerics_key(Screen& screen, const std::vector<Advice>& fixes);
/// One line for each reason, since many fixes often share one.
void write_declined(Screen& screen, const std::vector<DeclinedFix>& declined);
void write_how(Screen& screen, const std::vector<Advice>& fixes);
void write_fixes(Screen& screen, const Report& report);

}  // namespace ridgeline
