#pragma once

#include "probe/probe.h"

// The C interface of the recipes, a library that nvcc builds and the CLI opens.
extern "C" {

/// Checks both versions of a recipe against a CPU reference, and times them. It sends:
///   before_us, after_us   median times
///   bytes                 the cure's least memory traffic, if that is what limits it
///   flop, text "unit"     its arithmetic, and the unit that does it: fp32 or fp16_tensor
///   text "note"           one line on anything else that was measured
///   text "driver_name"    of the device
///   text "skipped"        instead of all these, what the card lacks
/// With `once`, for profilers and sanitizers, each version runs once and no times are sent.
/// On failure, a wrong result included, it sends the text "error" and returns nonzero.
int ridgeline_recipe(const char* name, int device, int once, const RidgelineProbeSink* sink);
}
