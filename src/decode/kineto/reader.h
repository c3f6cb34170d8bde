#pragma once

#include "base/io/byte_source.h"
#include "decode/read_settings.h"
#include "decode/timeline/timeline.h"

namespace ridgeline::kineto {

/// Reads the JSON that torch.profiler exports into a timeline that is not yet linked.
///
/// Threads take turns to cut the next chunk at what looks like the start of an event, parse their
/// chunks side by side, and append the results in file order. A cut is proved right when the chunk
/// before it ends between events. If it does not, the guess is thrown away, and the chunk is
/// parsed again behind that one's unfinished tail.
Timeline read(ByteSource& source, const ReadSettings& settings);

}  // namespace ridgeline::kineto
