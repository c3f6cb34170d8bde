#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "ridgeline/gpu.h"

namespace ridgeline {

// Whether a prediction has been held against measurements is decided here, and nowhere else.

enum class Basis : uint8_t { kModelled, kValidated };

/// A prediction is validated only if every step of it is.
inline Basis weakest(Basis a, Basis b) { return std::min(a, b); }
/// As a result gives it.
inline std::string name_of(Basis basis) {
  return basis == Basis::kValidated ? "validated" : "modelled";
}
inline Basis basis_named(std::string_view name) {
  return name == name_of(Basis::kValidated) ? Basis::kValidated : Basis::kModelled;
}

struct Job;
/// Of the job's replay, before any rewrite.
Basis basis_of(const Job& job);
/// Of moving a job to this GPU.
Basis basis_of_move(const Gpu& to);
/// Of one kernel's time on this GPU, from its shape alone.
Basis basis_of_kernel(const Gpu& gpu, double element_bytes);
/// Likewise of a collective.
Basis basis_of_collective(const Gpu& gpu, double element_bytes, double nodes);

}  // namespace ridgeline
