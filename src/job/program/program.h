#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "job/ops/exchange.h"
#include "job/ops/kernel_names.h"
#include "job/ops/launch.h"
#include "job/ops/origin.h"
#include "job/ops/served_batch.h"
#include "job/ops/work.h"

namespace ridgeline {

struct Activity;

inline constexpr uint16_t kEveryStream = UINT16_MAX;
/// The driver blocks a launch while this many are waiting.
inline constexpr uint32_t kLaunchQueueDepth = 1024;

/// What the host or the GPU does that is no part of the model's own work, where a trace shows it.
enum class Overhead : uint8_t {
  kNothing,
  kBlocking,  // each launch waits for its kernel
  kCheckingNans,
  kFillingEmpty,
  kCompiling,
  kCollectingGarbage,
  kSaving,
  kOptimizingOnCpu,
  kEmptyingCache,
  kRetryingAllocation,
};

inline bool is_of_allocator(Overhead overhead) {
  return overhead == Overhead::kEmptyingCache || overhead == Overhead::kRetryingAllocation;
}

/// One thing that the host does. Each takes `host_ns` of its time first.
struct Action {
  enum class Kind : uint8_t {
    kGlue,        // Python, views and the autograd engine, between ops that launch
    kOwnWork,     // a long stretch of the job's own work on the CPU, which no fix here removes
    kLoad,        // making, or waiting for, a batch
    kAllocate,    // or free
    kLaunch,      // of a kernel, a copy or a memset on `stream`
    kRecord,      // of `event`, behind the work so far on `stream`
    kStreamWait,  // of `stream` for `event`; the step before's, if it is recorded later
    kStall,       // of `stream`, for `gpu_ns`, that the trace shows and does not explain
    kSync,        // the host waits for `event` or, with none, for `stream`
  };

  Kind kind = Kind::kGlue;
  double host_ns = 0;
  uint16_t stream = 0;
  uint32_t event = kNone;

  bool is_timed = false;                   // `host_ns` was measured with no profiler
  const Origin* origin = &kUnknownOrigin;  // of the job's own work, or of a load
  Overhead overhead = Overhead::kNothing;

  // Of a launch.
  std::string_view name;
  KernelTraits traits;
  bool in_graph = false;
  GpuKind gpu_kind = GpuKind::kKernel;
  double gpu_ns = 0;  // as measured; a changed op's kernels share its new time in this proportion
  double uncertainty = 0;  // of `gpu_ns`, as a share, where a fix has estimated it
  double bytes = 0;        // of a transfer or a collective
  Exchange exchange;
  std::optional<double> gap_ns;  // before it when queued, if not the program's usual one
  double repeats = 1;            // the runs that it stands for
  double time_scale = 1;         // on top of whatever time the op has
  /// What it keeps busy, where a rewrite knows that better than the op's work says.
  std::shared_ptr<const Activity> activity;
};

inline bool is_upload(const Action& action) {
  return action.kind == Action::Kind::kLaunch && action.traits.is_upload;
}

enum class Pass : uint8_t { kForward, kBackward, kOptimizer };

/// An op that launches, waits or loads, with the host's work since the op before.
struct Op {
  std::string_view name;
  Pass pass = Pass::kForward;
  std::vector<Action> actions;
  std::shared_ptr<const Work> work;
  std::shared_ptr<const Work> measured_work;  // what `gpu_ns` is the time of; null for a new op
  uint32_t host_event = kNone;                // in the timeline
  uint32_t sequence = kNone;
  uint16_t thread = 0;
  bool is_compiled = false;
  bool stores_gradient = false;  // autograd's AccumulateGrad, once for each parameter

  bool is_repeat = false;             // it stands for earlier microbatches
  bool discards_activations = false;  // a forward op that keeps nothing for the backward pass
  bool is_recomputed = false;         // a forward op, run again in the backward pass

  // What the recording shows around it.
  const Origin* origin = &kUnknownOrigin;
  std::string_view called;       // the op that the user's code called, if this one is part of any
  std::optional<Operand> table;  // that it looks rows up in
  double inner_host_ns = 0;      // inside the op itself
  bool reads_upcast = false;     // the script turns its input to fp32, which it may be already
  bool is_overwritten = false;   // the op around it keeps a corrected copy, and not its result

  /// "aten::item in train.py(7): main", as far as that is known.
  std::string place() const;
  bool launches() const;
  bool uploads() const;
  /// Whether it launches kernels whose work is known.
  bool is_modelled() const { return work->is_modelled() && launches(); }
  bool is(OpClass op_class) const { return work->op_class == op_class && is_modelled(); }
  bool has(Action::Kind kind) const;
  bool has(Overhead overhead) const;
  bool is_in_graph() const;
  double host_ns() const;
  double gpu_ns() const;
  /// The first launch's; it must have one.
  uint16_t stream() const;

  /// A copy of the work to change, which is then timed by the model.
  Work& edit_work();
  /// Removes the op's kernels and its host work. What others wait for, or it waits for, stays.
  void drop();
};

/// How the GPU and the host answer each other.
struct Latencies {
  double launch_ns = 0;      // from a launch's return to the kernel's start on an idle GPU
  double kernel_gap_ns = 0;  // between queued kernels
  double graph_gap_ns = 0;   // between a graph's nodes
  double wake_ns = 0;        // from a kernel's end to a sync's return
};

/// How far a measured step lay from the model's, in units of each side's uncertainty.
struct Calibration {
  double host_bias = 0;
  double gpu_bias = 0;
  double host_known = 1;  // 0 if the GPU hid the host, so that the timing says nothing of it
};

/// What the job does between its steps now and then, as a share of the mean step. The GPU's queue
/// drains for it, so nothing overlaps it.
struct Pause {
  enum class Kind : uint8_t {
    kEvaluation,
    kCheckpoint,
    kCompiling,
    kEpochStart,
    kOtherCode,
    kUnexplained,
    kSlowSteps,  // of the trace itself
  };
  Kind kind = Kind::kOtherCode;
  double ns = 0;
  const Origin* origin = &kUnknownOrigin;
  double loading_ns = 0;  // the part of it in a DataLoader
  double model_ns = 0;    // and in the step's models

  // Of slow steps.
  Overhead overhead = Overhead::kNothing;
  double slow_steps = 0;
  double all_steps = 0;
};

/// Where the job's batches come from.
struct LoaderState {
  double period_ns = 0;  // the workers deliver a batch no more often than this
  bool has_workers = false;
  double workers = 0;          // 0 if unknown
  bool workers_added = false;  // by a fix
  bool is_data_on_gpu = false;
};

/// The part of a program that only a served language model has.
struct ServingState {
  std::string_view engine;  // empty if the loop is the user's own
  std::optional<ServedBatch> batch;
  double kv_scale = 1;  // of the cache's size, after a change that the ops do not show
};

/// One step, as the ops that the host runs in order. Fixes rewrite it; `lower` makes it a graph.
///
/// The host is one lane. The main thread sleeps while autograd's runs, and Python's lock lets other
/// threads run only in turn. Names refer to the timeline, or are literals.
struct Program {
  std::vector<Op> ops;
  std::vector<Pause> pauses;
  Latencies latencies;
  LoaderState loader;
  ServingState serving;
  uint16_t streams = 0;
  uint32_t events = 0;
  TensorId tensors = 0;         // the highest id
  uint32_t world_size = 0;      // as recorded
  std::string_view optimizer;   // as in "Optimizer.step#AdamW.step"
  bool is_whole_trace = false;  // so it may hold start-up, which does not recur
  bool shapes_vary = false;     // from step to step
  uint16_t threaded_gpus = 0;   // that nn.DataParallel drives from this process
  double steps_per_update = 1;  // over 1 if each recorded step is only a microbatch

  /// How long this host takes over a given piece of work: 1 for a usual server, 2 for a slow one.
  double host_slowness = 1;
  /// How much longer new work takes the host in the backward pass.
  double backward_host_factor = 1;
  std::optional<Calibration> calibration;
  std::optional<double> host_uncertainty;  // if the host is unknown

  /// By how much the power limit had slowed compute-bound kernels in the trace itself.
  double recorded_throttle = 1;

  // Changes to its memory that its ops do not show.
  double weight_scale = 1;
  double tensor_ways = 1;
  bool accumulates = false;  // gradients last from one microbatch to the next

  double paused_ns() const;
  bool trains() const;
  bool recomputes() const;
  /// Whether it is a pass of `generate`. A loop of the user's own is told by its cache, which does
  /// not grow.
  bool generates() const;
  /// How many ops lead up to the last matmul, a language model's head, and include it.
  size_t ops_through_head() const;
  /// The one with the most kernel time.
  uint16_t main_stream() const;
  uint16_t add_stream();
  TensorId add_tensor() { return ++tensors; }
  /// This host's time for new work in a pass, given that of a usual host in the forward pass.
  double host_ns(double usual_ns, Pass pass = Pass::kForward) const {
    return usual_ns * host_slowness * (pass == Pass::kBackward ? backward_host_factor : 1);
  }
};

}  // namespace ridgeline
