#pragma once

#include "ridgeline/results/ranks.h"
#include "ui/render/screen.h"

namespace ridgeline {

void write_hang(Screen& screen, const Hang& hang);

}  // namespace ridgeline
