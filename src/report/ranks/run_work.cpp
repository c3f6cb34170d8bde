#include "report/ranks/run_work.h"

#include <functional>
#include <map>
#include <unordered_map>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxCells = 1'000'000;
constexpr size_t kMinRowsKept = 64;

std::vector<int64_t> common_steps(std::span<const RankSteps> ranks) {
  std::unordered_map<int64_t, size_t> counts;
  for (const RankSteps& rank : ranks) {
    for (const RankSteps::Step& step : rank.steps) ++counts[step.number];
  }
  std::vector<int64_t> all;
  for (const RankSteps::Step& step : ranks[0].steps) {
    if (counts[step.number] == ranks.size()) all.push_back(step.number);
  }
  const size_t kept = std::min(all.size(), std::max(kMinRowsKept, kMaxCells / ranks.size()));
  std::vector<int64_t> numbers;
  for (size_t i = 0; i < kept; ++i) numbers.push_back(all[i * all.size() / kept]);
  return numbers;
}

/// Replays one forward, one backward. A microbatch's share of a stage's work is that of its
/// backward pass.
double pipeline_ms(std::span<const RunWork::Cell* const> stages) {
  constexpr double kUsualBackwardShare = 2.0 / 3;
  const size_t passes = stages[0]->step->passes_ms.size();
  if (stages.size() == 1 || passes == 0 ||
      any_in(stages, [&](auto* cell) { return cell->step->passes_ms.size() != passes; }))
    return (*std::ranges::max_element(stages, {}, &RunWork::Cell::own_ms))->own_ms;
  struct Stage {
    std::vector<double> forward_ends_ms;
    std::vector<double> backward_ends_ms;
    double now_ms = 0;
    double recorded_ms = 0;  // all its backward passes
  };
  std::vector<Stage> lanes(stages.size());
  for (size_t i = 0; i < lanes.size(); ++i)
    lanes[i].recorded_ms = sum_over(stages[i]->step->passes_ms, std::identity());
  const auto advance = [&](size_t i) {
    Stage& lane = lanes[i];
    const RunWork::Cell& cell = *stages[i];
    const size_t backwards = lane.backward_ends_ms.size();
    const bool is_forward =
        lane.forward_ends_ms.size() < std::min(passes, backwards + lanes.size() - i);
    std::vector<double>& ends_ms = is_forward ? lane.forward_ends_ms : lane.backward_ends_ms;
    const size_t pass = ends_ms.size();
    if (pass == passes) return false;
    if (is_forward ? i > 0 : i + 1 < lanes.size()) {
      const std::vector<double>& inputs_ms =
          is_forward ? lanes[i - 1].forward_ends_ms : lanes[i + 1].backward_ends_ms;
      if (inputs_ms.size() <= pass) return false;
      lane.now_ms = std::max(lane.now_ms, inputs_ms[pass]);
    }
    const double part = cell.has_even_passes || lane.recorded_ms <= 0
                            ? 1 / static_cast<double>(passes)
                            : cell.step->passes_ms[pass] / lane.recorded_ms;
    const double recorded_own_ms = cell.step->step_ms - cell.step->waiting_ms;
    const double backward_share = lane.recorded_ms > 0 && lane.recorded_ms < recorded_own_ms
                                      ? lane.recorded_ms / recorded_own_ms
                                      : kUsualBackwardShare;
    lane.now_ms += cell.own_ms * part * (is_forward ? 1 - backward_share : backward_share);
    ends_ms.push_back(lane.now_ms);
    return true;
  };
  while (lanes[0].backward_ends_ms.size() < passes) {
    for (size_t i = 0; i < lanes.size(); ++i) {
      while (advance(i)) {
      }
    }
  }
  return lanes[0].now_ms;
}

}  // namespace

RunWork::RunWork(std::span<const RankSteps> all) : ranks(all) {
  std::map<int, std::vector<size_t>> by_stage;
  for (size_t i = 0; i < ranks.size(); ++i) by_stage[ranks[i].stage].push_back(i);
  for (auto& [stage, members] : by_stage) stages.push_back(std::move(members));
  for (const int64_t number : common_steps(ranks)) {
    rows.push_back({number});
    rows.back().cells.reserve(ranks.size());
  }
  for (const RankSteps& rank : ranks) {
    const RankSteps::Step* step = rank.steps.data();
    for (Row& row : rows) {
      while (step->number != row.number) ++step;
      row.cells.push_back({step, std::max(0.0F, step->step_ms - step->waiting_ms)});
      row.step_ms += step->step_ms / static_cast<double>(ranks.size());
    }
  }
  // Steps are sampled more thinly as a run goes on. The gaps around a row tell how thinly.
  constexpr size_t kNeighbours = 16;
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t first = i - std::min(i, kNeighbours);
    const size_t last = std::min(i + kNeighbours, rows.size() - 1);
    rows[i].weight =
        (static_cast<double>(rows[last].number) - static_cast<double>(rows[first].number) + 1) /
        static_cast<double>(last - first + 1);
  }
  const double total = sum_over(rows, [](const Row& row) { return row.weight; });
  for (Row& row : rows) row.weight = share(row.weight, total);
}

double RunWork::critical_ms() const {
  const size_t pipelines = std::ranges::max_element(stages, {}, &std::vector<size_t>::size)->size();
  std::vector<const Cell*> pipeline(stages.size());
  return mean([&](const Row& row) {
    double longest_ms = 0;
    if (stages.size() == 1) {
      for (const Cell& cell : row.cells) longest_ms = std::max(longest_ms, cell.own_ms);
      return longest_ms;
    }
    for (size_t k = 0; k < pipelines; ++k) {
      for (size_t i = 0; i < stages.size(); ++i)
        pipeline[i] = &row.cells[stages[i][k % stages[i].size()]];
      longest_ms = std::max(longest_ms, pipeline_ms(pipeline));
    }
    return longest_ms;
  });
}

}  // namespace ridgeline
