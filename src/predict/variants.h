#pragma once

#include <map>

#include "predict/experiment.h"
#include "predict/prices.h"

namespace ridgeline {

/// The hardware that the flags describe, with any further settings. Throws `Error`.
Scenario scenario_of(const Experiment& experiment, const Changes& changes,
                     std::span<const std::string> more = {});

/// The rows of `--on all`, `--sweep` or `--levers`; none without these.
std::vector<Variant> try_variants(const Experiment& experiment, const Changes& changes,
                                  const Prices& prices);

}  // namespace ridgeline
