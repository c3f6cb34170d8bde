#include "job/basis.h"

#include "base/lists.h"
#include "base/text.h"
#include "job/job.h"
#include "machine/cost/power.h"
#include "machine/hardware/description.h"

namespace ridgeline {
namespace {

bool is_as_catalogued(const Gpu& gpu) {
  return any_in(gpus(), [&](const Gpu& listed) {
    return table_of(with_watts(listed, family_of(listed))) ==
           table_of(with_watts(gpu, family_of(gpu)));
  });
}

Basis validated_if(bool is_measured) { return is_measured ? Basis::kValidated : Basis::kModelled; }

bool has_measured_jobs(const Gpu& gpu) { return is_one_of(gpu.name, {"H100-SXM", "H200"}); }

}  // namespace

Basis basis_of(const Job& job) {
  const ClockPolicy& policy = job.machine.clock_policy;
  const bool has_policy =
      policy.clock_mhz || policy.power_limit_w || policy.has_schedule || policy.interleaves;
  return validated_if(job.machine.gpu && has_measured_jobs(*job.machine.gpu) && !has_policy &&
                      job.facts.is_recorded && !job.facts.has_borrowed_shapes &&
                      job.program.serving.engine.empty());
}

Basis basis_of_move(const Gpu& to) {
  return validated_if(has_measured_jobs(to) && is_as_catalogued(to));
}

Basis basis_of_kernel(const Gpu& gpu, double element_bytes) {
  return validated_if(is_one_of(gpu.name, {"A100-SXM-80", "B200", "H100-SXM", "L40S"}) &&
                      is_as_catalogued(gpu) && element_bytes <= 2);
}

Basis basis_of_collective(const Gpu& gpu, double element_bytes, double nodes) {
  return weakest(basis_of_kernel(gpu, element_bytes),
                 validated_if(nodes <= 1 && !gpu.link.starts_with("pcie")));
}

}  // namespace ridgeline
