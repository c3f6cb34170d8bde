#include "report/ranks/run_stragglers.h"

#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <map>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "report/ranks/run_work.h"

namespace ridgeline {
namespace {

constexpr size_t kMinTimedSteps = 16;
constexpr size_t kMinLateSteps = 8;
constexpr size_t kMinCollections = 6;
constexpr size_t kMaxSlowRanks = 16;
constexpr double kMinSaving = 0.03;    // of the step
constexpr double kMinSavingMs = 1;     // less is within the jitter of a host's scheduler
constexpr double kMinScatter = 0.1;    // of the step; all ranks differ a little
constexpr double kStandardErrors = 6;  // enough for the worst stretch of thousands of ranks
constexpr double kPauseInSteps = 5;
constexpr double kMostOf = 0.5;

using Cell = RunWork::Cell;

/// One cause: what it is, and how to take it out of the work.
struct Remedy {
  Straggler straggler;
  std::function<void(RunWork&)> apply;
  double saving_ms = 0;  // alone
};

struct LateStretch {
  size_t begin = 0;
  size_t end = 0;
  double mean_ms = 0;
};

/// The rows in which lateness is nearer to its raised level than to none. The level and the stretch
/// are found in turn.
LateStretch late_stretch(std::span<const double> late_ms, double least_ms) {
  LateStretch best{.mean_ms = 2 * least_ms};
  for (int round = 0; round < 4; ++round) {
    const double bar_ms = best.mean_ms / 2;
    double best_sum = 0;
    double sum = 0;
    for (size_t begin = 0, at = 0; at < late_ms.size(); ++at) {
      if (sum <= 0) begin = at;
      sum = std::max(0.0, sum) + late_ms[at] - bar_ms;
      if (sum <= best_sum || at + 1 - begin < kMinLateSteps) continue;
      best_sum = sum;
      best = {begin, at + 1, bar_ms + sum / static_cast<double>(at + 1 - begin)};
    }
    if (best_sum == 0) break;
  }
  return best;
}

bool is_beyond_chance(std::span<const double> late_ms, const LateStretch& stretch) {
  const auto count = static_cast<double>(stretch.end - stretch.begin);
  const double squares = sum_over(late_ms.subspan(stretch.begin, stretch.end - stretch.begin),
                                  [&](double ms) { return std::pow(ms - stretch.mean_ms, 2); });
  return count > 0 && stretch.mean_ms * count > kStandardErrors * std::sqrt(squares);
}

class RunComparison {
 public:
  RunComparison(std::span<const RankSteps> ranks, std::span<const RankDigest> digests)
      : work_(ranks),
        digests_(digests),
        step_ms_(work_.mean([](auto& row) { return row.step_ms; })) {}

  bool has_enough_steps() const { return work_.rows.size() >= kMinTimedSteps && step_ms_ > 0; }
  double step_ms() const { return step_ms_; }
  size_t steps() const { return work_.rows.size(); }

  /// Each has the step after it and those before it, as a part of the present step.
  std::vector<Straggler> stragglers() {
    // Each cause is looked for in what those before it leave.
    RunWork left = work_;
    std::vector<Remedy> remedies;
    const double before_ms = work_.critical_ms();
    double now_ms = before_ms;
    const auto keep_if_saves = [&](std::vector<Remedy> found, double least) {
      if (found.empty()) return;
      RunWork fixed = left;
      for (const Remedy& remedy : found) remedy.apply(fixed);
      const double after_ms = fixed.critical_ms();
      if (now_ms - after_ms < std::max(least * step_ms_, kMinSavingMs)) return;
      for (Remedy& remedy : found) remedy.saving_ms = now_ms - after_ms;
      append(remedies, std::move(found));
      left = std::move(fixed);
      now_ms = after_ms;
    };
    keep_if_saves(collector(), kMinSaving);
    keep_if_saves(slow_ranks(left), kMinSaving);
    keep_if_saves(uneven_data(left), kMinScatter);
    keep_if_saves(uneven_stage(left), kMinSaving);

    std::ranges::stable_sort(remedies, std::greater(), &Remedy::saving_ms);
    std::vector<Straggler> stragglers;
    left = work_;
    for (Remedy& remedy : remedies) {
      remedy.apply(left);
      if (remedy.straggler.late_ms == 0) remedy.straggler.late_ms = remedy.saving_ms;
      // No remedy makes a step shorter than the work that is left in it.
      const double after_ms = left.critical_ms();
      remedy.straggler.step_ms =
          std::min(1.0, std::max(step_ms_ - before_ms + after_ms, after_ms) / step_ms_);
      stragglers.push_back(std::move(remedy.straggler));
    }
    return stragglers;
  }

 private:
  /// The rank with the most of something.
  template <typename Measure>
  size_t worst_rank(const RunWork& work, Measure measure) const {
    std::vector<double> totals(work.ranks.size());
    for (const RunWork::Row& row : work.rows) {
      for (size_t i = 0; i < totals.size(); ++i) totals[i] += row.weight * measure(row.cells[i]);
    }
    return static_cast<size_t>(std::ranges::max_element(totals) - totals.begin());
  }

  /// The steps in which something sets one rank well apart from its stage. A cause must recur: one
  /// checkpoint or one full collection is none.
  template <typename Measure>
  size_t uneven_steps(const RunWork& work, Measure measure) const {
    return static_cast<size_t>(std::ranges::count_if(work.rows, [&](const RunWork::Row& row) {
      return any_in(work.stages, [&](const std::vector<size_t>& stage) {
        const auto of_rank = [&](size_t rank) { return measure(row.cells[rank]); };
        const auto [least, most] = std::ranges::minmax(stage, {}, of_rank);
        return of_rank(most) - of_rank(least) > kMinScatter * row.step_ms;
      });
    }));
  }

  std::vector<Remedy> collector() const {
    const auto collected_ms = [](const Cell& cell) { return cell.step->collector_ms; };
    const auto usual_ms = [=](const RunWork::Row& row) {
      return sum_over(row.cells, collected_ms) / static_cast<double>(row.cells.size());
    };
    const double longest_ms = work_.mean([&](const RunWork::Row& row) {
      return collected_ms(*std::ranges::max_element(row.cells, {}, collected_ms));
    });
    if (longest_ms < kMinSaving * step_ms_ || uneven_steps(work_, collected_ms) < kMinCollections)
      return {};
    return {{{work_.ranks[worst_rank(work_, collected_ms)].rank, "garbage-collection",
              fmt::format("Garbage collection takes each rank {} per step, but they collect in "
                          "different steps, so all of them wait {}. Call gc.disable(), and "
                          "gc.collect() on every rank in the same step.",
                          format_ms(work_.mean(usual_ms)), format_ms(longest_ms))},
             [=](RunWork& work) {
               for (RunWork::Row& row : work.rows) {
                 const double shared_ms = usual_ms(row);
                 for (Cell& cell : row.cells) cell.own_ms += shared_ms - collected_ms(cell);
               }
             }}};
  }

  /// For each row, the median of a stage's ranks.
  template <typename Measure>
  static std::vector<double> usual_in(const RunWork& work, std::span<const size_t> peers,
                                      Measure measure) {
    std::vector<double> usual;
    std::vector<double> values(peers.size());
    for (const RunWork::Row& row : work.rows) {
      for (size_t i = 0; i < peers.size(); ++i) values[i] = measure(row.cells[peers[i]]);
      // The lower one, since as many as half may be slow.
      double* middle = values.data() + (values.size() - 1) / 2;
      std::nth_element(values.data(), middle, values.data() + values.size());
      usual.push_back(*middle);
    }
    return usual;
  }

  std::vector<Remedy> slow_ranks(const RunWork& work) const {
    constexpr size_t kManyPeers = 8;  // then a rank hardly moves the median by being in it
    const auto own_ms = [](const Cell& cell) { return cell.own_ms; };
    std::vector<Remedy> remedies;
    std::vector<double> late_ms(work.rows.size());
    for (const std::vector<size_t>& stage : work.stages) {
      if (stage.size() < 2) continue;
      std::vector<size_t> peers = stage;
      std::vector<double> usual_ms = usual_in(work, peers, own_ms);
      for (const size_t rank : stage) {
        if (stage.size() < kManyPeers) {
          std::erase(peers = stage, rank);
          usual_ms = usual_in(work, peers, own_ms);
        }
        for (size_t i = 0; i < late_ms.size(); ++i)
          late_ms[i] = work.rows[i].cells[rank].own_ms - usual_ms[i];
        const LateStretch stretch =
            late_stretch(late_ms, std::max(kMinSaving * step_ms_, kMinSavingMs));
        if (is_beyond_chance(late_ms, stretch))
          remedies.push_back(slow_rank(rank, peers, late_ms, stretch));
      }
    }
    std::ranges::stable_sort(remedies, std::greater(),
                             [](auto& remedy) { return remedy.straggler.late_ms; });
    std::erase_if(remedies,
                  [&](auto& remedy) { return remedy.straggler.late_ms < kMinSaving * step_ms_; });
    // The last one that is listed stands for the rest.
    for (; remedies.size() > kMaxSlowRanks; remedies.pop_back()) {
      auto& apply = remedies[remedies.size() - 2].apply;
      apply = [first = std::move(apply), rest = std::move(remedies.back().apply)](RunWork& fixed) {
        first(fixed);
        rest(fixed);
      };
    }
    return remedies;
  }

  Remedy slow_rank(size_t rank, std::span<const size_t> peers, const std::vector<double>& late_ms,
                   const LateStretch& stretch) const {
    Straggler straggler{.rank = work_.ranks[rank].rank};
    double weight = 0;
    for (size_t i = stretch.begin; i < stretch.end; ++i) {
      straggler.late_ms += work_.rows[i].weight * late_ms[i];
      weight += work_.rows[i].weight;
    }
    const size_t margin = std::max<size_t>(2, late_ms.size() / 50);
    if (stretch.begin > margin) straggler.from_step = work_.rows[stretch.begin].number;
    if (stretch.end + margin < late_ms.size()) straggler.to_step = work_.rows[stretch.end].number;
    if (straggler.from_step || straggler.to_step)
      straggler.late_then_ms = straggler.late_ms / weight;
    explain_slow_rank(rank, peers, straggler);
    return {straggler, [=](RunWork& work) {
              for (size_t i = stretch.begin; i < stretch.end; ++i) {
                double& own_ms = work.rows[i].cells[rank].own_ms;
                own_ms = std::max(0.0, own_ms - late_ms[i]);
              }
            }};
  }

  void explain_slow_rank(size_t rank, std::span<const size_t> peers, Straggler& straggler) const {
    constexpr size_t kMaxPeers = 15;
    peers = peers.first(std::min(peers.size(), kMaxPeers));
    const auto own_and_usual = [&](auto measure) {
      const auto mean_of = [&](size_t of) {
        return work_.mean([&](const RunWork::Row& row) { return measure(row.cells[of]); });
      };
      std::vector<double> others;
      for (const size_t peer : peers) others.push_back(mean_of(peer));
      return std::pair(mean_of(rank), median(others));
    };
    const auto explains = [&](std::pair<double, double> ms) {
      return ms.first - ms.second > kMostOf * straggler.late_ms;
    };
    const auto against = [](std::pair<double, double> ms) {
      return fmt::format("{} per step, against {}", format_ms(ms.first), format_ms(ms.second));
    };
    const auto input = own_and_usual([](const Cell& cell) { return cell.step->input_ms; });
    const auto preempted = own_and_usual([](const Cell& cell) { return cell.step->preempted_ms; });
    const auto [place, line] = line_that_differs(straggler.rank);
    const std::string& host = work_.ranks[rank].host;
    const std::string machine = host.empty() ? "its machine" : host;
    if (explains(line)) straggler.place = place;
    if (explains(input)) {
      straggler.cause = "input";
      straggler.evidence = fmt::format(
          "Its input takes {}. Look at its disk, its loader's workers and its share of the data.",
          against(input));
    } else if (explains(preempted)) {
      straggler.cause = "machine";
      straggler.evidence =
          fmt::format("It waits for a CPU core for {}. Look for other processes on {}.",
                      against(preempted), machine);
    } else if (explains(line)) {
      straggler.cause = "host";
      straggler.evidence = fmt::format("On it, {} takes {}.", place, against(line));
    } else {
      straggler.cause = "machine";
      straggler.evidence = fmt::format(
          "Its own work takes {}. Unless it is given more to do, check its GPU on {} with "
          "`ridgeline probe`, or replace that machine.",
          against(own_and_usual([](const Cell& cell) { return cell.own_ms; })), machine);
    }
  }

  /// The line on which the rank's run profile most exceeds the others', with both times.
  std::pair<std::string, std::pair<double, double>> line_that_differs(int rank) const {
    const auto own =
        std::ranges::find(digests_, rank, [](auto& digest) { return digest.facts.rank; });
    std::pair<std::string, std::pair<double, double>> most;
    if (own == digests_.end() || digests_.size() < 2) return most;
    for (const RankDigest::Line& line : own->lines) {
      std::vector<double> others;
      for (const RankDigest& other : digests_) {
        const auto same = std::ranges::find(other.lines, line.place, &RankDigest::Line::place);
        if (&other != &*own) others.push_back(same == other.lines.end() ? 0 : same->step_ms);
      }
      const double usual_ms = median(others);
      if (line.step_ms - usual_ms > most.second.first - most.second.second)
        most = {line.place, {line.step_ms, usual_ms}};
    }
    return most;
  }

  static double mean_of_stage(const RunWork::Row& row, std::span<const size_t> stage) {
    return sum_over(stage, [&](size_t rank) { return row.cells[rank].own_ms; }) /
           static_cast<double>(stage.size());
  }

  std::vector<Remedy> uneven_data(const RunWork& left) const {
    // One rank's checkpoint is uneven too, and so is time with no core, but not through the data.
    std::vector<double> steps_ms;
    for (const RunWork::Row& row : left.rows) steps_ms.push_back(row.step_ms);
    const double pause_ms = kPauseInSteps * median(steps_ms);
    const auto even_out = [pause_ms](RunWork& work) {
      for (RunWork::Row& row : work.rows) {
        if (row.step_ms > pause_ms) continue;
        for (const std::vector<size_t>& stage : work.stages) {
          for (const size_t rank : stage)
            row.cells[rank].own_ms -= row.cells[rank].step->preempted_ms;
          const double mean_ms = mean_of_stage(row, stage);
          for (const size_t rank : stage) {
            Cell& cell = row.cells[rank];
            cell = {cell.step, mean_ms + cell.step->preempted_ms, true};
          }
        }
      }
    };
    const auto spread_of = [&](auto measure) {
      return left.mean([&](const RunWork::Row& row) {
        if (row.step_ms > pause_ms) return 0.0;
        return sum_over(left.stages, [&](const std::vector<size_t>& stage) {
          double most_ms = 0;
          const double total_ms = sum_over(stage, [&](size_t rank) {
            most_ms = std::max<double>(most_ms, measure(row.cells[rank]));
            return measure(row.cells[rank]);
          });
          return most_ms - total_ms / static_cast<double>(stage.size());
        });
      }) / static_cast<double>(left.stages.size());
    };
    const auto own_ms = [](const Cell& cell) { return cell.own_ms; };
    if (uneven_steps(left, own_ms) < left.rows.size() / 4) return {};
    const double spread_ms = spread_of(own_ms);
    if (spread_of([](const Cell& cell) { return cell.step->preempted_ms; }) > kMostOf * spread_ms)
      return {};
    const bool is_input =
        spread_of([](const Cell& cell) { return cell.step->input_ms; }) > kMostOf * spread_ms;
    return {{{left.ranks[worst_rank(left, own_ms)].rank, "uneven-data",
              fmt::format("The slowest rank changes from step to step, and works {} longer than "
                          "the average. {}",
                          format_ms(spread_ms),
                          is_input ? "Most of that is in its loader: give it more workers, or a "
                                     "greater prefetch_factor."
                                   : "Give each rank and each microbatch equal work, for example "
                                     "by grouping sequences by length.")},
             even_out}};
  }

  std::vector<Remedy> uneven_stage(const RunWork& left) const {
    if (left.stages.size() < 2) return {};
    std::vector<double> stages_ms;
    for (const std::vector<size_t>& stage : left.stages)
      stages_ms.push_back(
          left.mean([&](const RunWork::Row& row) { return mean_of_stage(row, stage); }));
    const double even_ms =
        sum_over(stages_ms, std::identity()) / static_cast<double>(stages_ms.size());
    const auto longest =
        static_cast<size_t>(std::ranges::max_element(stages_ms) - stages_ms.begin());
    const RankSteps& first = left.ranks[left.stages[longest][0]];
    return {
        {{first.rank, "uneven-stage",
          fmt::format("Stage {} works {} per step, and the average stage {}. Give it fewer layers.",
                      first.stage, format_ms(stages_ms[longest]), format_ms(even_ms))},
         [=](RunWork& work) {
           for (RunWork::Row& row : work.rows) {
             for (size_t i = 0; i < work.stages.size(); ++i) {
               for (const size_t rank : work.stages[i])
                 row.cells[rank].own_ms *= share(even_ms, stages_ms[i]);
             }
           }
         }}};
  }

  RunWork work_;
  std::span<const RankDigest> digests_;
  double step_ms_;
};

bool is_on_gpu(const Straggler& straggler) {
  return is_one_of(straggler.cause, {"slower-kernels", "throttling"});
}

}  // namespace

void find_stragglers_of_run(std::span<const RankSteps> ranks, std::span<const RankDigest> digests,
                            Report& report) {
  constexpr double kUncertaintyOfSaving = 0.15;
  if (ranks.size() < 2) return;
  RunComparison run(ranks, digests);
  StepSummary& step = report.step;
  if (!run.has_enough_steps()) {
    // What stood out in the profiled steps may be nothing beside the run's pauses.
    std::erase_if(report.stragglers,
                  [&](const Straggler& late) { return late.late_ms < kMinSaving * step.real_ms; });
    return;
  }
  if (step.count == 0) {
    step.is_measured = true;
    step.timed = run.steps();
    step.real_ms = run.step_ms();
    step.real_ms_range = {step.real_ms, step.real_ms};
  }
  std::vector<Straggler> found = run.stragglers();
  // Only a trace shows the kernels.
  std::erase_if(report.stragglers, std::not_fn(is_on_gpu));
  for (Straggler& straggler : found) {
    straggler.step_ms *= step.real_ms;
    const double margin_ms = kUncertaintyOfSaving * (step.real_ms - straggler.step_ms);
    straggler.step_ms_range = {std::max(straggler.step_ms - margin_ms, straggler.step_ms / 2),
                               straggler.step_ms + margin_ms};
    const auto traced = std::ranges::find(report.stragglers, straggler.rank, &Straggler::rank);
    if (traced != report.stragglers.end() && is_one_of(straggler.cause, {"machine", "host"})) {
      straggler.cause = traced->cause;
      straggler.evidence = traced->evidence;
    }
    // The profiled steps came before its onset, so they misjudge the time that it has added.
    std::erase_if(report.diagnoses, [&](const Diagnosis& cause) {
      if (cause.id == "unexplained") return straggler.late_ms > kMostOf * cause.cost_ms;
      return cause.id == "rare-code" && !straggler.place.empty() &&
             contains(cause.place, straggler.place.substr(0, straggler.place.find(": ")));
    });
  }
  if (!found.empty()) report.stragglers = std::move(found);
}

}  // namespace ridgeline
