#pragma once

#include "ridgeline/results/report.h"
#include "ui/render/screen.h"

namespace ridgeline {

std::string format_mib(double mib);
/// "weights 475 MiB, activations 6.10 GiB"
std::string describe_memory(const MemoryUse& use);
void write_largest(Screen& screen, const std::vector<LargeTensor>& tensors, size_t top);
/// `basis` says where their figures come from.
void write_remedies(Screen& screen, const std::vector<MemoryRemedy>& remedies,
                    std::string_view basis);
void write_out_of_memory(Screen& screen, const OutOfMemory& crash);

}  // namespace ridgeline
