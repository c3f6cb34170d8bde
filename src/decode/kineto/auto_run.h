#pragma once

#include "base/io/json_cursor.h"
#include "ridgeline/results/auto.h"

namespace ridgeline::kineto {

/// The member `autoRun` of a recording.
AutoRun read_auto_run(JsonCursor& json);

}  // namespace ridgeline::kineto
