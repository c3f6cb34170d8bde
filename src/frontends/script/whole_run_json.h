#pragma once

#include <string_view>

#include "base/io/json_writer.h"
#include "decode/timeline/whole_run.h"

namespace ridgeline {

/// From the object that the hooks wrote, or from that of a recording.
WholeRun read_whole_run(std::string_view object);
/// The members that a recording keeps.
void write_whole_run(JsonWriter& json, const WholeRun& run);

}  // namespace ridgeline
