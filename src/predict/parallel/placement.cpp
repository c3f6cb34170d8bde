#include "predict/parallel/placement.h"

#include <cmath>

#include "machine/simulator/replay.h"

namespace ridgeline {

Layout place_on_gpus(Job& job, const Layout& layout) {
  Program& program = job.program;
  const Machine& machine = job.machine;
  const Program alone = program;
  Layout best = layout;
  double best_ms = INFINITY;
  for (const Layout& placed : placements(layout)) {
    Program spread_out = alone;

    scale_out(spread_out, placed, machine);
    const double step_ms = Replay(spread_out, machine).step_ms();
    if (step_ms >= best_ms) continue;
    best_ms = step_ms;
    best = placed;
    program = std::move(spread_out);
  }
  return best;
}

}  // namespace ridgeline
