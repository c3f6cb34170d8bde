#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "machine/cost/matrix_time.h"
#include "machine/cost/roofline.h"
#include "machine/hardware/rates.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::misaligned {
namespace {

constexpr double kMultiple = 64;
constexpr double kShortNs = 20'000;  // a kernel that is this short is far from its roof anyway

/// CUTLASS names how many elements a kernel loads at once. The fast ones load 16 bytes.
bool loads_narrowly(const Action& launch) {
  return launch.traits.op_class == OpClass::kGemm && launch.traits.uses_tensor_cores == true &&
         (contains_any(launch.name, {"_align1>", "_align2>"}) || launch.name.ends_with("_align1") ||
          launch.name.ends_with("_align2") ||
          (is_half(launch.traits.dtype) && contains(launch.name, "_align4")));
}

/// Shapes alone do not prove it, since some libraries pad by themselves.
bool is_misaligned(const Op& op, const Machine& machine) {
  constexpr double kMuchSlower = 2;
  const Work& work = *op.work;
  if (!op.is(OpClass::kGemm) || work.form != Form::kPlain || work.dtype == Dtype::kFp64 ||
      is_aligned(work) || tensor_flop_per_ns(*machine.gpu, work.dtype) == 0 || is_amd(*machine.gpu))
    return false;
  if (any_in(op.actions, loads_narrowly)) return true;
  const Roof roof = roof_of(work, *machine.gpu);
  return roof.compute_ns > roof.memory_ns &&
         op.gpu_ns() > kMuchSlower * (roof.compute_ns + kShortNs);
}

bool is_odd(double size, Dtype dtype) { return std::fmod(size * element_bytes(dtype), 16) != 0; }

double padded(double size) { return std::ceil(size / kMultiple) * kMultiple; }

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const auto concerns = [&](const Op& op) { return is_misaligned(op, job.machine); };
  if (!job.machine.gpu || !any_in(job.program.ops, concerns)) return std::nullopt;
  Program aligned = job.program;
  std::map<double, double> ns_by_size;
  for (Op& op : aligned.ops) {
    if (!concerns(op)) continue;
    Work& work = op.edit_work();
    Matmul& matmul = work.matmul;
    // Rows of activations need no alignment, unless they are summed over.
    for (double* size : {&matmul.n, &matmul.k, &matmul.m}) {
      if (!is_odd(*size, work.dtype) || (size == &matmul.m && matmul.a_runs_along_k)) continue;
      ns_by_size[*size] += op.gpu_ns();
      work.flop *= padded(*size) / *size;
      *size = padded(*size);
    }
  }
  const double size =
      std::ranges::max_element(ns_by_size, {}, [](auto& entry) { return entry.second; })->first;
  return Symptom{.cost_ms = saving_ms(job, replay, aligned),
                 .evidence = fmt::format("a dimension of {} keeps matmuls ({} of GPU time) off the "
                                         "fast kernels, which need 16-byte alignment",
                                         format_count(size),
                                         format_percent(tally(job.program, concerns).gpu_share)),
                 .place = place_of(job.program, concerns),
                 .how = fmt::format("Pad it to a multiple of {:g}: {}.", kMultiple,
                                    format_count(padded(size)))};
}

}  // namespace

const Detector kDetector{"misaligned", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::misaligned
