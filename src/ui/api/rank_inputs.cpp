#include "ui/api/rank_inputs.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/units.h"
#include "decode/load.h"
#include "decode/ranks/rank_files.h"
#include "report/ranks/hang.h"
#include "report/ranks/run_stragglers.h"
#include "ridgeline/error.h"
#include "ui/api/traces.h"

namespace ridgeline {
namespace {

template <typename T>
std::vector<T> take_values(std::map<int, T>& by_rank) {
  std::vector<T> values;
  for (auto& [rank, value] : by_rank) values.push_back(std::move(value));
  return values;
}

}  // namespace

void RankInputs::add(const Timeline& file) {
  RankNotes& notes = *file.rank_notes;
  if (first_path_.empty()) first_path_ = file.path;
  if (notes.steps && !notes.steps->steps.empty())
    steps_[notes.steps->rank] = std::move(*notes.steps);
  if (!notes.is_hang) return;
  for (RankState& state : notes.states) {
    RankState& kept = states_[state.rank];
    const bool is_repeated = !kept.groups.empty();
    repeated_ += is_repeated ? 1 : 0;
    // A rank may have dumped both NCCL's recorder and Gloo's.
    if (!is_repeated || !state.pending.empty() || kept.pending.empty()) kept = std::move(state);
  }
}

void RankInputs::add_live_folder(const std::string& folder, Report& report) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename().string();
    if (name != kHangFile && !(name.starts_with("steps") && name.ends_with(".jsonl"))) continue;
    try {
      const Timeline file = load_timeline(entry.path().string(), {});
      if (file.rank_notes) add(file);
    } catch (const Error& error) {
      report.warnings.push_back(skipped_file(error.what()));
    }
  }
}

void RankInputs::describe_alone(Report& report, size_t timed_ranks) const {
  report.path = std::filesystem::path(first_path_).parent_path().string();
  if (report.path.empty()) report.path = first_path_;
  report.verdict.reason =
      report.hang ? report.hang->evidence
      : report.step.timed > 0
          ? fmt::format("A step of these {} takes {}.{}",
                        format_count(static_cast<double>(timed_ranks), "rank"),
                        format_ms(report.step.real_ms),
                        report.stragglers.empty() ? " None holds up the rest." : "")
      : states_.empty() ? "Too few steps were timed to compare the ranks."
                        : "In these flight-recorder dumps no rank waits in a collective.";
}

void RankInputs::join_to(Report& report, std::span<const RankDigest> ranks) {
  std::set<std::filesystem::path> folders;
  for (const RankDigest& rank : ranks) {
    if (rank.facts.is_recording) folders.insert(std::filesystem::path(rank.path).parent_path());
  }
  if (first_path_.empty()) {
    for (const auto& folder : folders) add_live_folder((folder / kLiveFolder).string(), report);
  }
  if (first_path_.empty()) return;
  const std::vector<RankState> states = take_values(states_);
  report.hang = describe_hang(states, blame_for_standstill(states));
  const std::vector<RankSteps> steps = take_values(steps_);
  find_stragglers_of_run(steps, ranks, report);
  if (repeated_ > 0)
    report.warnings.push_back({"repeated-ranks", repeated_,
                               "Some ranks have more than one dump, and one of each was used. Give "
                               "the dumps of one hang."});
  if (report.path.empty()) describe_alone(report, steps.size());
}

}  // namespace ridgeline
