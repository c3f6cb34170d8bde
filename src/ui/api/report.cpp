#include "ridgeline/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <set>
#include <utility>

#include "base/io/files.h"
#include "base/lists.h"
#include "base/parallel.h"
#include "report/auxiliary_inputs.h"
#include "report/diagnoses/verdict.h"
#include "report/ranks/across.h"
#include "report/ranks/mfu.h"
#include "report/ranks/rank_timelines.h"
#include "ridgeline/error.h"
#include "ridgeline/gpu.h"
#include "ui/api/fleet.h"
#include "ui/api/rank_inputs.h"
#include "ui/api/traces.h"

namespace ridgeline {
namespace {

/// Gathers digests, and then sets the leading rank's analysis among them.
class RankAggregator {
 public:
  /// True if this rank leads so far.
  bool add(RankDigest digest) {
    const RankDigest::Facts& facts = digest.facts;
    const bool leads = ranks_.empty() || digest.score() > lead_score_;
    if (leads) lead_score_ = digest.score();
    RankSummary summary{digest.path,       facts.rank,       digest.totals.totals(),
                        facts.profiled_ms, facts.exposed_ms, digest.bound};
    pool_.add(std::exchange(digest.totals, {}));
    const auto place =
        std::partition_point(summaries_.begin(), summaries_.end(),
                             [&](const RankSummary& other) { return other.rank <= summary.rank; });
    ranks_.insert(ranks_.begin() + (place - summaries_.begin()), std::move(digest));
    summaries_.insert(place, std::move(summary));
    return leads;
  }

  /// For a rank whose trace is at hand.
  bool add(const Workload& workload, const AnalysisOptions& options) {
    RankDigest digest = digest_rank(workload, options);
    if (options.draws_timelines)
      timelines_.add(workload, digest, machine_of(workload, options).gpu);
    // Only the first rank has it, which need not be the leading one.
    if (workload.timeline.auto_run) auto_run_ = workload.timeline.auto_run;
    return add(std::move(digest));
  }

  void add_auxiliary(const Timeline& file) {
    file.rank_notes ? rank_inputs_.add(file) : auxiliary_.add(file);
  }

  /// For files with no timeline.
  Report finish() && { return complete({}, pool_.totals(), {}); }

  Report finish(const Workload& lead, AnalysisOptions options) && {
    options.ranks_given = are_one_job() ? ranks_.size() : 1;
    misses_ranks_ = misses_ranks(lead, options.ranks_given);
    const Totals totals = std::exchange(pool_, {}).totals();  // to make room for the analysis
    return complete(analyse(lead, options), totals, machine_of(lead, options).gpu);
  }

  /// For a job's only trace, whose digest is not needed to choose the lead.
  Report finish_alone(const Workload& only, const AnalysisOptions& options) && {
    misses_ranks_ = misses_ranks(only, 1);
    const Totals totals = busy_time(only.timeline).totals();
    Report report;
    in_parallel([&] { report = analyse(only, options); }, [&] { add(digest_recording(only)); });
    summaries_[0].totals = totals;
    return complete(std::move(report), totals, machine_of(only, options).gpu);
  }

  std::vector<Note> skipped;

 private:
  Report complete(Report lead, const Totals& totals, const std::optional<Gpu>& gpu) {
    lead.totals = totals;
    if (auto_run_) lead.auto_run = *auto_run_;
    ranks_.empty() ? auxiliary_.describe_alone(lead) : auxiliary_.join_to(lead);
    lead.warnings.insert(lead.warnings.begin(), skipped.begin(), skipped.end());
    for (const RankDigest& rank : ranks_) {
      for (const Note& warning : rank.damage) {
        if (rank.path != lead.path)
          lead.warnings.push_back({warning.id, warning.count, rank.path + ": " + warning.message});
      }
    }
    lead.ranks = std::move(summaries_);
    if (ranks_.size() == 1) lead.ranks[0].bound = lead.verdict.bound;
    compare_ranks(lead, gpu);
    rank_inputs_.join_to(lead, ranks_);
    lead.mfu_losses = mfu_losses(lead);
    relate_verdict_to_first_cause(lead);
    return lead;
  }

  bool are_one_job() const {
    std::set<std::optional<int>> numbers;
    for (const RankDigest& rank : ranks_) numbers.insert(rank.facts.rank);
    // Nsight's files have no rank. If they all hold collectives, they are taken to be one job's.
    return numbers.size() == ranks_.size() || !any_in(ranks_, [](const RankDigest& rank) {
             return rank.calls.empty() || rank.facts.rank;
           });
  }

  void compare_ranks(Report& report, const std::optional<Gpu>& gpu) const {
    if (!are_one_job()) {
      report.warnings.push_back({"not-ranks", ranks_.size(),
                                 "These files are not distinct ranks of one job. Totals pool them; "
                                 "report on each by itself for the rest."});
      return;
    }
    if (!any_in(ranks_, [](const RankDigest& rank) { return !rank.calls.empty(); })) return;
    const Alignment alignment = align(ranks_);
    describe_collectives(ranks_, alignment, misses_ranks_, gpu, report);
    if (ranks_.size() > 1) find_stragglers(ranks_, alignment, misses_ranks_, report);
    report.rank_views = timelines_.draw(ranks_, alignment, report);
    if (const uint32_t world = ranks_[0].facts.world_size; misses_ranks_ && world > 0)
      report.warnings.push_back(
          {"some-ranks", 1,
           fmt::format("This is {} of {} ranks, so transfer time cannot be separated from waiting "
                       "for the others. Give a folder with every rank's trace.",
                       ranks_.size(), world)});
  }

  AuxiliaryInputs auxiliary_;
  RankInputs rank_inputs_;
  RankTimelines timelines_;
  std::shared_ptr<const AutoRun> auto_run_;
  BusyTime pool_;
  std::vector<RankDigest> ranks_;  // by rank
  std::vector<RankSummary> summaries_;
  RankScore lead_score_;
  bool misses_ranks_ = false;
};

Report noting_unused(const Options& options, Report report) {
  const auto note = [&](bool is_unused, std::string_view flag, std::string_view reason) {
    if (is_unused)
      report.warnings.push_back(
          {"unused-flag", 1, fmt::format("{} was not used: {}.", flag, reason)});
  };
  for (const auto& [flag, is_given] : {std::pair{"--step-ms", options.step_ms.has_value()},
                                       {"--gpu", !options.gpu.empty()},
                                       {"--model", !options.model.empty()},
                                       {"--kind", !options.kind.empty()}})
    note(is_given && report.step.count == 0, flag, "these files have no timeline");
  note(report.simulation && !options.prices.empty() && !report.simulation->cost_per_million_steps,
       "--price", "it has none for this GPU");
  note(!options.prices.empty() && !report.simulation &&
           !(report.serving && report.serving->cost_per_million_tokens),
       "--price",
       report.serving ? "it needs the price of this GPU, and steps that count their tokens"
                      : "a report prices only a served model's tokens. `whatif` prices any step");
  return report;
}

}  // namespace

Report report(const std::vector<std::string>& paths, const Options& options) {
  const AnalysisOptions analysis = analysis_options(options);
  // The catalogue is parsed while the trace is read.
  [[maybe_unused]] const auto catalogue = std::async([] { gpus(); });
  const bool is_alone = expand_folders(paths).size() == 1;
  RankAggregator aggregator;
  std::unique_ptr<Timeline> lead;
  std::unique_ptr<Workload> lead_workload;
  aggregator.skipped = for_each_timeline(paths, options, [&](Timeline read) {
    if (read.is_auxiliary()) return aggregator.add_auxiliary(read);
    auto timeline = std::make_unique<Timeline>(std::move(read));
    auto workload = std::make_unique<Workload>(*timeline, analysis.serving);
    if (!is_alone && !aggregator.add(*workload, analysis)) return;
    lead_workload = std::move(workload);
    lead = std::move(timeline);
  });
  if (!lead) return noting_unused(options, std::move(aggregator).finish());
  return noting_unused(options, is_alone
                                    ? std::move(aggregator).finish_alone(*lead_workload, analysis)
                                    : std::move(aggregator).finish(*lead_workload, analysis));
}

std::string digest_file(const std::string& path, bool must_read, const Options& options) {
  const AnalysisOptions analysis = analysis_options(options);
  Timeline timeline;
  try {
    timeline = read_timeline(path, options);
  } catch (const Error& error) {
    if (must_read) throw;
    return serialise({.path = path, .error = error.what()});
  }
  if (timeline.is_auxiliary()) return serialise({.path = path, .facts = {.is_auxiliary = true}});
  return serialise(digest_rank(Workload(timeline, analysis.serving), analysis));
}

Report report_digests(const std::vector<std::string>& digests, const Options& options) {
  const AnalysisOptions analysis = analysis_options(options);
  RankAggregator aggregator;
  std::string lead_path;
  std::vector<RankDigest> ranks;
  std::vector<std::string> files;
  for (const std::string& bytes : digests)
    files.push_back(ranks.emplace_back(deserialise(bytes)).path);
  aggregator.skipped = set_predictions_aside(files);
  const std::set<std::string> kept(files.begin(), files.end());
  for (RankDigest& digest : ranks) {
    const std::string path = digest.path;
    if (!kept.contains(path)) continue;
    if (!digest.error.empty()) {
      if (aggregator.skipped.size() + 1 == digests.size()) throw Error(digest.error);
      aggregator.skipped.push_back(skipped_file(digest.error));
    } else if (digest.facts.is_auxiliary) {
      aggregator.add_auxiliary(read_timeline(path, options));
    } else if (aggregator.add(std::move(digest))) {
      lead_path = path;
    }
  }
  if (lead_path.empty()) return noting_unused(options, std::move(aggregator).finish());
  const Timeline lead = read_timeline(lead_path, options);
  const Workload workload(lead, analysis.serving);
  return noting_unused(options, std::move(aggregator).finish(workload, analysis));
}

}  // namespace ridgeline
