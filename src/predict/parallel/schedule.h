#pragma once

// The one model of what a layout costs. A microbatch is cut into stages, which run it in a
// one-forward-one-backward schedule while the collectives of ZeRO run beside their kernels:
//
//     stage 0   |f1|f2|     |b1  |f3|b2  |  |b3  |reduce|update|
//     stage 1      |f1|b1  |f2|b2  |f3|b3  |reduce|update|

#include "machine/cost/engines.h"
#include "predict/parallel/layout.h"
#include "predict/parallel/microbatch.h"
#include "ridgeline/results/plan.h"

namespace ridgeline {

/// Of the fullest GPU. It needs none of the microbatch's times.
MemoryUse peak_memory(const Microbatch& microbatch, const Layout& layout, const Platform& platform);

/// The layers of the stage that has the head. The other stages share the rest evenly.
double last_stage_layers(const Microbatch& microbatch, const Layout& layout, Engine engine);

struct ParallelStep {
  TrainingTime time;  // of the mean GPU
  // The parts of its communication that the microbatch did not have.
  double exposed_ms = 0;     // transfers that no kernel hides
  double straggling_ms = 0;  // waiting for the slowest stage, and the slowest GPU

  double total_ms() const {
    return time.compute_ms + time.communication_ms + time.bubble_ms + time.host_ms;
  }
};
ParallelStep schedule_step(const Microbatch& microbatch, const Layout& layout,
                           const Platform& platform);

/// The host's time to gather and free a microbatch's sharded layers.
double sharding_host_ns(double layers, const Layout& layout);
/// How much longer kernels take beside collectives than if the two shared nothing.
double contention_ns(double kernels_ns, double collectives_ns, const EngineCosts& costs);

}  // namespace ridgeline
