#pragma once

#include "machine/simulator/outline.h"
#include "predict/fixes/fix.h"
#include "report/analyse.h"
#include "report/totals.h"

namespace ridgeline {

/// All that the comparison of ranks needs of one, made from its trace alone. Times are on its own
/// clock.
struct RankDigest {
  struct Step {
    int64_t number = 0;  // the profiler's, or else its place
    int64_t start_ns = 0;
    double span_ns = 0;
    double kernel_ns = 0;  // without collectives and transfers
    double input_ns = 0;   // in the loader, and in copies from the host
  };
  struct Call : Span {
    Exchange exchange;
    double bytes = 0;
    double exposed_ns = 0;  // with no other kernel running
    uint32_t step = 0;      // in `steps`
  };
  /// A line of the user's or a library's, with all the time that PyTorch takes below it.
  struct Line {
    std::string place;
    double step_ms = 0;
  };
  struct Facts {
    std::optional<int> rank;
    uint32_t world_size = 0;
    bool has_gpu = false;
    bool has_step_numbers = false;
    bool is_auxiliary = false;
    bool is_recording = false;  // by `run`
    double score_ms = 0;
    double profiled_ms = 0;
    double exposed_ms = 0;
    double sm_mhz = 0;  // 0 if not sampled
    int64_t start_ns = 0;
    double host_fault_ms = 0;
  };

  std::string path;
  std::string error;  // why it could not be read
  std::string bound;
  std::string host_fault;  // the costliest cause on its host, with its place and its remedy
  Facts facts;
  BusyTime totals;
  std::vector<Note> damage;
  std::vector<Step> steps;
  std::vector<Call> calls;
  std::vector<Line> lines;  // the costliest of the run profile
  /// The real step; then the same after each of `collective_fixes`. None without collectives.
  std::vector<Outline> outlines;

  RankScore score() const { return {facts.has_gpu, facts.score_ms}; }
};

/// Without the totals, which take memory, or the verdict and the outlines, which take replays.
RankDigest digest_recording(const Workload& workload);
RankDigest digest_rank(const Workload& workload, const AnalysisOptions& options);

std::vector<const Fix*> collective_fixes();
/// A replay's outline or, for a job with no kernels, that of its middle step as recorded.
Outline outline_step(const Workload& workload, const Program& program, const Machine& machine);

/// For another process of the same release on the same kind of machine: this is not a stored
/// format.
std::string serialise(const RankDigest& digest);
/// Throws `Error`.
RankDigest deserialise(std::string_view bytes);

}  // namespace ridgeline
