#pragma once

// The C interface of the probe, a library that nvcc builds and the CLI opens.
extern "C" {

struct RidgelineProbeSink {
  void* context;
  void (*number)(void* context, const char* key, double value);
  void (*text)(void* context, const char* key, const char* value);
};

/// Measures a device, sending each result as it comes. On failure it sends the text "error", and
/// returns nonzero.
int ridgeline_probe(int device, const RidgelineProbeSink* sink);
}
