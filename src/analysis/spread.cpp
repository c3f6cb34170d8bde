#include "analysis/spread.h"

#include <cmath>

#include "analysis/predictor.h"

namespace ridgeline {

Layout spread(Program& program, const Layout& layout, const Machine& machine) {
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
