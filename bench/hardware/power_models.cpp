// Lets fit_power.py evaluate the power model and the governor with trial constants.

#include <cstring>
#include <map>

#include "decode/load.h"
#include "frontends/config/transformer_job.h"
#include "frontends/trace/trace_job.h"
#include "frontends/trace/usual_step.h"
#include "machine/hardware/catalogue.h"

using namespace ridgeline;

namespace {

Family family_from(const double* constants) {
  Family family;
  std::memcpy(static_cast<void*>(&family), constants, sizeof(family));
  return family;
}

void answer(const Program& program, const Machine& machine, double* ms_and_watts) {
  const Replay replay(program, machine);
  ms_and_watts[0] = replay.step_ms();
  ms_and_watts[1] = replay.power()->power_w;
}

struct Recorded {
  explicit Recorded(const char* path) : timeline(load_timeline(path)) {}
  Timeline timeline;
  Workload workload{timeline};
  Machine machine = machine_of(workload, {});
  Program program = real_step(workload, machine);
};

}  // namespace

extern "C" void predict_trace(const double* constants, const char* path, double* ms_and_watts) {
  static std::map<std::string, Recorded> loaded;
  const Recorded& recorded = loaded.try_emplace(path, path).first->second;
  const Family family = family_from(constants);
  answer(recorded.program, {.gpu = recorded.machine.gpu, .trial_family = &family}, ms_and_watts);
}

/// `shape` is the batch, the length, whether it is fp32, and the clock.
extern "C" void predict_forward(const double* constants, const char* gpu, const char* config,
                                const double* shape, double* ms_and_watts) {
  const Family family = family_from(constants);
  const Machine machine{
      .gpu = find_gpu(gpu), .clock_policy = {.clock_mhz = shape[3]}, .trial_family = &family};
  const TransformerStep step{TransformerStep::Mode::kForward, shape[0], shape[1],
                             shape[2] > 0 ? Dtype::kFp32 : Dtype::kBf16, false};
  answer(eager_job_of(read_transformer(config), step, {machine, {}, Engine::kFsdp}).program,
         machine, ms_and_watts);
}

/// `kernels` has a time, a tensor use and a memory use for each. Gives the mean stretch of those on
/// the tensor cores, the watts, and the mean clock.
extern "C" void predict_pattern(const double* constants, const double* kernels, int count,
                                double* results) {
  const Family family = family_from(constants);
  std::vector<Activity> step;
  for (int i = 0; i < count; ++i, kernels += 3)
    step.push_back({kernels[0], true, kernels[1], 0, kernels[2]});
  const GovernorResult governed = govern(step, PowerModel(find_gpu("H100-SXM"), family), {});
  double matmuls = 0;
  results[0] = 0;
  for (size_t i = 0; i < step.size(); ++i) {
    if (step[i].tensor > 0) results[0] += (governed.stretches[i] - results[0]) / ++matmuls;
  }
  results[1] = 1e9 * governed.energy_j / governed.time_ns;
  results[2] = governed.clock;
}
