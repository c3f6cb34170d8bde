#pragma once

#include <span>
#include <string>

#include "decode/reader.h"
#include "decode/timeline/rank_notes.h"

// The files that `run` keeps in the subfolder `live` of its output. docs/formats.md lists them.
namespace ridgeline {

inline constexpr const char* kLiveFolder = "live";
inline constexpr const char* kHangFile = "hang.json";

/// From a JSON object, followed by the zeros that `JsonCursor` needs. Other members are skipped.
RankState parse_rank_state(std::string_view object);
/// Likewise, from a whole file. Throws `Error`.
RankNotes parse_rank_states(std::string_view text);
std::string rank_states_file(std::span<const RankState> states, bool is_hang);

/// From the JSON of a flight recorder, padded likewise. It has no rank. Throws `Error`.
RankState parse_flight_recorder(std::string_view text);

Timeline timeline_of(RankNotes notes);
/// All of a file. It is quick for a small one, of which there may be thousands.
std::string read_rest(const ReaderInput& input, size_t limit_bytes);

}  // namespace ridgeline
