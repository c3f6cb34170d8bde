#pragma once

#include "ridgeline/results/report.h"

namespace ridgeline {

/// What limits one kind of a served model's steps, and the engine's setting for it.
std::vector<std::string> advise_on_batches(const StepKind& kind, std::string_view engine,
                                           bool is_server);

}  // namespace ridgeline
