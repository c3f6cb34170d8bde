#pragma once

#include "machine/hardware/cluster.h"
#include "ridgeline/results/whatif.h"

namespace ridgeline {

/// What failures at random times cost a job on `gpus`. `replica_gpus` is how many stand idle when
/// one is lost and the rest carry on; if that is all of them, the job can only restart.
Reliability reliability_of(const Cluster& cluster, double gpus, double replica_gpus);

}  // namespace ridgeline
