#pragma once

#include "base/io/json_cursor.h"
#include "decode/kineto/batch.h"

namespace ridgeline::kineto {

/// Reads the value of a top-level member, other than the events.
void read_member(JsonCursor& json, std::string_view key, Envelope& envelope);
Device read_device(JsonCursor& json);
/// Takes one member of a recording's facts, if it is one. Throws `Error` for a newer format.
void read_recording_fact(std::string_view key, std::string_view value, Recording& recording);

}  // namespace ridgeline::kineto
