#pragma once

#include "ridgeline/results/report.h"
#include "ui/render/screen.h"

namespace ridgeline {

/// Nothing, unless the job serves a language model.
void write_serving(Screen& screen, const Report& report);

}  // namespace ridgeline
