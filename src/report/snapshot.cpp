#include "report/snapshot.h"

#include <fmt/core.h>

#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"

namespace ridgeline {
namespace {

using Block = MemorySnapshot::Block;

constexpr size_t kMaxLargeTensors = 20;

std::string in_mib(double bytes) { return format_figure(bytes / kBytesPerMib) + " MiB"; }

/// The bytes in use before each event of the history, and then at its end. They are counted back
/// from the end, since only that is known for certain.
std::vector<double> levels_of(const MemorySnapshot& snapshot) {
  std::vector<double> levels(snapshot.history.size() + 1);
  levels.back() = sum_over(snapshot.live, [](const Block& block) { return block.bytes; });
  for (size_t i = snapshot.history.size(); i-- > 0;)
    levels[i] = levels[i + 1] - snapshot.history[i].bytes;
  return levels;
}

std::unordered_map<int64_t, Block> live_before(const MemorySnapshot& snapshot, size_t event) {
  std::unordered_map<int64_t, Block> live;
  for (const Block& block : snapshot.live) live[block.address] = block;
  for (size_t i = snapshot.history.size(); i-- > event;) {
    const auto& [address, bytes, stack] = snapshot.history[i];
    if (bytes < 0) {
      live[address] = {address, -bytes, stack};
    } else {
      live.erase(address);
    }
  }
  return live;
}

MemoryReport memory_at(const MemorySnapshot& snapshot, size_t event, double total_bytes) {
  using Use = MemorySnapshot::Stack::Use;
  MemoryUse use;
  std::map<std::tuple<std::string_view, std::string_view, double>, double> counts;
  for (const auto& [address, block] : live_before(snapshot, event)) {
    const MemorySnapshot::Stack& stack = snapshot.stacks[block.stack];
    const double mib = block.bytes / kBytesPerMib;
    if (stack.use == Use::kWeights) use.weights_mib += mib;
    if (stack.use == Use::kOptimizer) use.optimizer_mib += mib;
    if (stack.use == Use::kActivations) use.activations_mib += mib;
    ++counts[{stack.source, stack.function, mib}];
  }
  use.other_mib = std::max(0.0, total_bytes / kBytesPerMib - use.total_mib());
  use.fragmentation_mib = std::max(0.0, snapshot.reserved_bytes - total_bytes) / kBytesPerMib;

  MemoryReport memory{.basis = "allocator", .at_peak = use};
  for (const auto& [key, count] : counts) {
    const auto& [source, function, mib] = key;
    memory.largest.push_back({function.empty() ? "(no Python stack)" : std::string(function),
                              std::string(source), mib, count});
  }
  std::ranges::stable_sort(memory.largest, std::greater(),
                           [](const LargeTensor& of) { return of.each_mib * of.count; });
  memory.largest.resize(std::min(memory.largest.size(), kMaxLargeTensors));
  return memory;
}

/// For each event, how many steps have ended before it. A snapshot marks none, but each frees most
/// of what it took, so that memory falls by half of its deepest fall.
std::vector<uint32_t> steps_of(const std::vector<double>& levels) {
  double top = 0;
  double deepest = 0;
  for (const double level : levels) {
    top = std::max(top, level);
    deepest = std::max(deepest, top - level);
  }
  std::vector<uint32_t> steps;
  uint32_t step = 0;
  bool is_rising = true;
  double turn = levels[0];
  for (const double level : levels) {
    turn = is_rising ? std::max(turn, level) : std::min(turn, level);
    if (std::abs(level - turn) > deepest / 2) {
      step += is_rising ? 1 : 0;
      is_rising = !is_rising;
      turn = level;
    }
    steps.push_back(step);
  }
  return steps;
}

/// What one stack allocated in the history and never freed.
struct LeakSite {
  double bytes = 0;
  double tensors = 0;
  double steps = 0;
  uint32_t last_step = 0;
  size_t first_event = 0;
  size_t last_event = 0;
};

/// Layers keep their activations as steps would leak them. But nothing else runs between layers,
/// and their pass has a beginning or an end, such as an embedding, that does not recur.
bool lies_in_one_pass(const MemorySnapshot& snapshot, const LeakSite& pile) {
  const auto is_of_pass = [&](const Block& block) {
    return snapshot.stacks[block.stack].use == MemorySnapshot::Stack::Use::kActivations;
  };
  const std::span<const Block> history = snapshot.history;
  std::unordered_set<uint32_t> recurring;
  for (const Block& block : history.subspan(pile.first_event, pile.last_event - pile.first_event)) {
    if (block.bytes < 0) continue;
    if (!is_of_pass(block)) return false;
    recurring.insert(block.stack);
  }
  return std::ranges::any_of(history, [&](const Block& block) {
    return block.bytes > 0 && is_of_pass(block) && !recurring.contains(block.stack);
  });
}

std::vector<Diagnosis> find_piles(const MemorySnapshot& snapshot,
                                  const std::vector<double>& levels) {
  constexpr double kMinSteps = 3;
  constexpr double kMinPart = 0.005;  // of the memory at the end
  const std::vector<uint32_t> steps = steps_of(levels);
  std::map<size_t, const Block*> kept;  // by event
  std::unordered_map<int64_t, size_t> event_at;
  for (size_t i = 0; i < snapshot.history.size(); ++i) {
    const Block& block = snapshot.history[i];
    if (const auto earlier = event_at.extract(block.address)) kept.erase(earlier.mapped());
    if (block.bytes > 0) kept[event_at[block.address] = i] = &block;
  }
  std::map<uint32_t, LeakSite> piles;
  for (const auto& [event, block] : kept) {
    LeakSite& pile = piles[block->stack];
    pile = {pile.bytes + block->bytes,
            pile.tensors + 1,
            pile.steps + (pile.tensors == 0 || steps[event] != pile.last_step ? 1 : 0),
            steps[event],
            pile.tensors == 0 ? event : pile.first_event,
            event};
  }

  std::multimap<double, Diagnosis, std::greater<>> found;
  for (const auto& [number, pile] : piles) {
    const bool has_stopped = pile.last_step + 1 < steps.back() * 3 / 4;
    if (pile.steps < kMinSteps || has_stopped || pile.bytes < kMinPart * levels.back()) continue;
    if (lies_in_one_pass(snapshot, pile)) continue;
    const MemorySnapshot::Stack& stack = snapshot.stacks[number];
    found.emplace(
        pile.bytes,
        Diagnosis{.id = "growing-memory",
                  .evidence = fmt::format(
                      "memory grows by {} per step: {}{} from {} are never freed",
                      in_mib(pile.bytes / pile.steps), format_count(pile.tensors, "tensor"),
                      stack.function.empty() ? "" : " made in " + stack.function,
                      format_count(pile.steps, "step")),
                  .place = stack.source,
                  .how = "Find what keeps them, such as a list of outputs or losses, and keep "
                         ".item() or .detach().cpu() instead."});
  }
  std::vector<Diagnosis> largest_first;
  for (auto& [bytes, diagnosis] : found) largest_first.push_back(std::move(diagnosis));
  return largest_first;
}

}  // namespace

std::string describe_snapshot(const MemorySnapshot& snapshot, Report& report) {
  const std::vector<double> levels = levels_of(snapshot);
  const auto peak = std::ranges::max_element(levels);
  report.memory = memory_at(snapshot, static_cast<size_t>(peak - levels.begin()), *peak);
  report.memory.peak_mib = *peak / kBytesPerMib;
  append(report.diagnoses, find_piles(snapshot, levels));

  std::string summary =
      snapshot.history.empty()
          ? fmt::format(
                "This memory snapshot has {} in use, and no history. For the peak, call "
                "torch.cuda.memory._record_memory_history() first.",
                in_mib(*peak))
          : fmt::format("In this memory snapshot the peak is {}, and {} is in use at the end.",
                        in_mib(*peak), in_mib(levels.back()));
  if (snapshot.refused_bytes > 0)
    summary += fmt::format(" A request for {} ran out of memory.", in_mib(snapshot.refused_bytes));
  return summary;
}

}  // namespace ridgeline
