#pragma once

#include <cstdint>

#include "job/ops/work.h"
#include "machine/cost/collective.h"
#include "machine/cost/machine.h"

namespace ridgeline {

enum class Engine : uint8_t {
  kVllm,
  kSglang,
  kTrtllm,
  kMegatron,
  kTorchtitan,
  kNanotron,
  kFsdp,
  kDeepspeed
};

inline constexpr auto kEngineNames = std::to_array<std::string_view>(
    {"vllm", "sglang", "trtllm", "megatron", "torchtitan", "nanotron", "fsdp", "deepspeed"});
inline std::string engine_name(Engine engine) {
  return std::string(kEngineNames[static_cast<size_t>(engine)]);
}

/// The fitted constants of one engine. engines.def says what each means.
struct EngineCosts {
#define SERVING(name, ...) double name = 0;
#define SERVER SERVING
#define TRAINING SERVING
#define TRAINER SERVING
#include <array>

#include "machine/cost/engines.def"
};
/// No run of DeepSpeed's was fitted to. It runs the same models as FSDP, and is given its costs.
EngineCosts costs_of(Engine engine);

/// Times work as an engine runs it, in the midst of a model: no weight is in the cache, and a
/// narrow input has a scale that is known already.
class EngineKernels {
 public:
  EngineKernels(Engine engine, const EngineCosts& costs, const Machine& machine);

  double time_ns(const Work& work) const;
  double collective_ns(Collective op, double bytes, Group group) const;

 private:
  double matmul_ns(const Work& work) const;
  double streaming_ns(const Work& work) const;
  double served_ns(const Work& work) const;
  double served_attention_ns(const Work& work) const;
  double trained_ns(const Work& work) const;
  double trained_attention_ns(const Work& work) const;

  Engine engine_;
  const EngineCosts& costs_;
  const Gpu& gpu_;
  const Constants& constants_;
  Family family_;
  double short_kernel_ns_;
};

/// An engine, on some kind of GPU in some cluster.
struct Platform {
  Platform(Machine given, Cluster nodes, Engine which);

  EngineKernels kernels() const { return {engine, costs, machine}; }
  /// Of a collective that a layer waits for. In training its matmuls hide some of it.
  double layer_collective_ns(Collective op, double bytes, Group group, bool trains) const;

  Machine machine;  // whose GPU has the cluster's link
  Cluster cluster;
  Engine engine;
  EngineCosts costs;
  // What a recording of the user's own job has shown.
  double kernel_scale = 1;
  double host_scale = 1;
  double min_pass_ns = 0;  // of a server that its host holds back
};

/// The share of a step that is lost in waiting for the slowest of so many GPUs.
double straggling(double gpus, const EngineCosts& costs);
/// The same for the slowest stage of a pipeline, at each microbatch.
double stage_straggling(double stages, const EngineCosts& costs);

inline bool serves(Engine engine) { return engine < Engine::kMegatron; }

}  // namespace ridgeline
