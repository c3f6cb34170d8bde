#pragma once

#include <string_view>

#include "decode/kineto/batch.h"

namespace ridgeline::kineto {

/// Where in a trace's structure a piece of text begins or ends.
enum class Place : uint8_t {
  kStart,
  kEnvelope,  // between members of the top-level object
  kEvents,    // between events
  kAfter,     // past the top-level value
  kLost,      // past damage that cannot be stepped over
};

struct Piece {
  std::string_view text;  // followed by scan::kPadding zero bytes
  uint64_t first_byte = 0;
  Place place = Place::kStart;
  bool is_last = false;
};

struct Parsed {
  size_t bytes = 0;  // the rest of the text could not be judged without what follows it
  Place place = Place::kStart;
};

/// Reads as many whole events and members as the piece holds. No decision depends on where the
/// piece ends, so cutting a file anywhere, and carrying the rest over, gives the same events.
Parsed parse_piece(const Piece& piece, LocalStrings& strings, Batch& batch);

/// The offset of the `{` that seems to open the last event in `text`, or 0. It is only a guess,
/// since the pattern can occur in a string or in args.
size_t guess_last_event(std::string_view text);

}  // namespace ridgeline::kineto
