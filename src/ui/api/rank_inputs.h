#pragma once

#include <map>
#include <set>
#include <span>

#include "decode/timeline/rank_notes.h"
#include "report/ranks/digest.h"

namespace ridgeline {

/// The flight-recorder dumps that were given, and what `run` noted while it watched the ranks.
class RankInputs {
 public:
  /// Takes the file's notes from it.
  void add(const Timeline& file);

  /// Also reads what `run` left beside the recordings.
  void join_to(Report& report, std::span<const RankDigest> ranks);

 private:
  void add_live_folder(const std::string& folder, Report& report);
  void describe_alone(Report& report, size_t timed_ranks) const;

  std::string first_path_;
  std::map<int, RankState> states_;
  std::map<int, RankSteps> steps_;
  uint64_t repeated_ = 0;
};

}  // namespace ridgeline
