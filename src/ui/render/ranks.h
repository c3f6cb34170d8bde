#pragma once

#include "ridgeline/results/whatif.h"
#include "ui/render/screen.h"

// How a job on many GPUs reads in a terminal. Each writes nothing for a job on one.
namespace ridgeline {

void write_stragglers(Screen& screen, const Report& report);
void write_ranks(Screen& screen, const Report& report, size_t top);
void write_ranks(Screen& screen, const WhatIf& whatif);

}  // namespace ridgeline
