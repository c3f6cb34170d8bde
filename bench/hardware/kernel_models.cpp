// Lets fit_kernels.py evaluate the kernel models with trial constants, and planning/fit_engines.py
// the plans.

#include <cstring>
#include <deque>

#include "base/text.h"
#include "job/memory/fit.h"
#include "machine/cost/collective.h"
#include "machine/cost/tuned_kernels.h"
#include "machine/hardware/catalogue.h"
#include "search/plan/plans.h"

using namespace ridgeline;

/// `rows` has nine numbers for each case. `kind` is 0 for matmuls, 1 for attention and 2 for
/// collectives.
extern "C" void predict_us(int kind, const char* gpu_name, const double* constants,
                           const double* rows, int count, double* times_us) {
  const Gpu gpu = find_gpu(gpu_name);
  Family family;
  std::memcpy(static_cast<void*>(&family), constants, sizeof(family));
  for (int i = 0; i < count; ++i, rows += 9) {
    const auto dtype = [&](int column) {
      return static_cast<Dtype>(static_cast<int>(rows[column]));
    };
    const double time_ns =
        kind == 0   ? tuned_gemm_ns({rows[0], rows[1], rows[2], rows[3]}, dtype(4), gpu, family)
        : kind == 1 ? tuned_attention_ns({rows[0], rows[1], rows[2], rows[3], rows[4], rows[5],
                                          dtype(6), dtype(7), rows[8] > 0},
                                         gpu, family)
                    : collective_ns(static_cast<Collective>(static_cast<int>(rows[0])), rows[1],
                                    {rows[2]}, gpu, family);
    times_us[i] = time_ns / 1e3;
  }
}

namespace {

std::deque<ServingRequest> servers;
std::deque<TrainingRequest> trainers;

template <typename Request>
auto best_of(Request& request, const double* costs) {
  std::memcpy(static_cast<void*>(&request.options[0].platform.costs), costs, sizeof(EngineCosts));
  return plan_for(request).cases.at(0);
}

}  // namespace

/// `lines` are "column=value". Returns its number among those of its kind.
extern "C" size_t add_request(bool is_served, const char* lines) {
  Cells cells;
  for (const std::string_view line : split(lines, '\n'))
    cells.emplace(line.substr(0, line.find('=')), line.substr(line.find('=') + 1));
  if (is_served) {
    servers.push_back(serving_request(cells, {}));
    return servers.size() - 1;
  }
  trainers.push_back(training_request(cells, {}));
  return trainers.size() - 1;
}

/// Writes TPOT and TTFT; or the step, the memory, and the share of the room that it needs.
extern "C" void predict_plan(bool is_served, size_t number, const double* costs, double* answers) {
  if (is_served) {
    const ServingCase found = best_of(servers[number], costs);
    answers[0] = found.tpot_ms;
    answers[1] = found.ttft_ms;
    return;
  }
  const TrainingCase found = best_of(trainers[number], costs);
  const double needed_mib = found.memory.total_mib();
  answers[0] = found.step_ms;
  answers[1] = found.memory_gib;
  answers[2] =
      needed_mib / (needed_mib + spare_mib(found.memory, trainers[number].options[0].gpu()));
}
