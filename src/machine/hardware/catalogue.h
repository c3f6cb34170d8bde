#pragma once

#include <optional>
#include <string>
#include <vector>

#include "machine/hardware/device.h"
#include "ridgeline/gpu.h"
#include "ridgeline/results/common.h"

namespace ridgeline {

/// What `--gpu` means: a catalogue name in any case and spacing, or a TOML file. Throws `Error`.
Gpu find_gpu(const std::string& name_or_file);

/// The catalogue's entry for a recorded device. A name that is not listed still matches when its
/// model and its number of SMs do; so a MIG slice or a laptop part matches nothing. Its memory
/// is the device's.
std::optional<Gpu> match_gpu(const Device& device);
/// What to tell the user of such a match; empty if it was by the exact name.
std::vector<Note> match_warnings(const Device& device, const Gpu& gpu);

}  // namespace ridgeline
