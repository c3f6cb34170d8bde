#pragma once

#include "render/screen.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Nothing, unless the job serves a language model.
void write_serving(Screen& screen, const Report& report);

}  // namespace ridgeline
