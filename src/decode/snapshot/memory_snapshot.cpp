// What torch.cuda.memory._dump_snapshot() writes: the allocator's segments with their blocks, and
// for each device the history of its requests.

#include <fmt/core.h>

#include <map>
#include <unordered_map>

#include "base/io/files.h"
#include "base/text.h"
#include "decode/reader.h"
#include "decode/snapshot/pickle.h"
#include "decode/timeline/lookup.h"
#include "decode/timeline_builder.h"
#include "ridgeline/error.h"

namespace ridgeline::readers::memory_snapshot {
namespace {

using Id = Pickle::Id;
using Use = MemorySnapshot::Stack::Use;

class SnapshotReader {
 public:
  explicit SnapshotReader(const Pickle& pickle) : pickle_(pickle) {}

  MemorySnapshot read() && {
    const Id root = pickle_.root();
    // torch.cuda.memory_snapshot() gives the segments alone.
    const std::span<const Id> segments =
        pickle_.items(root).empty() ? list(root, "segments") : pickle_.items(root);
    std::map<int64_t, double> reserved_bytes;
    for (const Id segment : segments)
      reserved_bytes[number(segment, "device")] += bytes(segment, "total_size");
    const auto fullest =
        std::ranges::max_element(reserved_bytes, {}, [](auto& entry) { return entry.second; });
    const std::span<const Id> histories = list(root, "device_traces");
    auto device = static_cast<int64_t>(
        std::ranges::max_element(histories, {}, [&](Id id) { return pickle_.items(id).size(); }) -
        histories.begin());
    if (fullest != reserved_bytes.end()) std::tie(device, snapshot_.reserved_bytes) = *fullest;

    for (const Id segment : segments) {
      if (number(segment, "device") == device) add_segment(segment);
    }
    if (device >= 0 && device < std::ssize(histories))
      add_history(histories[static_cast<size_t>(device)]);
    if (snapshot_.reserved_bytes == 0 && snapshot_.history.empty())
      throw Error(
          "it is a pickle, but no memory snapshot with anything in it. Give what "
          "torch.cuda.memory._dump_snapshot() wrote.");
    return std::move(snapshot_);
  }

 private:
  std::span<const Id> list(Id of, std::string_view key) const {
    return pickle_.items(pickle_.member(of, key));
  }
  std::string_view text(Id of, std::string_view key) const {
    return pickle_.text(pickle_.member(of, key));
  }
  int64_t number(Id of, std::string_view key) const {
    return pickle_.number(pickle_.member(of, key));
  }
  double bytes(Id of, std::string_view key) const {
    return std::clamp(static_cast<double>(number(of, key)), 0.0, 1e15);
  }

  void add_segment(Id segment) {
    // Older snapshots give no block an address, but a segment's blocks follow one another.
    auto address = static_cast<uint64_t>(number(segment, "address"));
    for (const Id block : list(segment, "blocks")) {
      if (text(block, "state").starts_with("active"))
        snapshot_.live.push_back(
            {static_cast<int64_t>(address), bytes(block, "size"), stack_of(block)});
      address += static_cast<uint64_t>(bytes(block, "size"));
    }
  }

  void add_history(Id history) {
    std::unordered_map<int64_t, uint32_t> stacks;  // by address
    for (const Id event : pickle_.items(history)) {
      const std::string_view action = text(event, "action");
      const int64_t address = number(event, "addr");
      if (action == "alloc")
        snapshot_.history.push_back(
            {address, bytes(event, "size"), stacks[address] = stack_of(event)});
      if (action == "free_completed" || action == "free")
        snapshot_.history.push_back({address, -bytes(event, "size"), stacks[address]});
      if (action == "oom") snapshot_.refused_bytes = bytes(event, "size");
    }
  }

  uint32_t stack_of(Id holder) {
    const Id frames = pickle_.member(holder, "frames");
    const auto [known, is_new] = by_list_.try_emplace(frames);
    if (is_new) known->second = enter_stack(pickle_.items(frames));
    return known->second;
  }

  /// The frames come innermost first, with those of C++ among them.
  uint32_t enter_stack(std::span<const Id> frames) {
    MemorySnapshot::Stack stack;
    std::string whole;
    std::string outermost;
    for (const Id frame : frames) {
      const std::string_view file = text(frame, "filename");
      const std::string_view function = text(frame, "name");
      if (!file.ends_with(".py") && !file.starts_with('<') && !contains(file, "ipykernel_"))
        continue;
      outermost = fmt::format("{}({}): {}", file, number(frame, "line"), function);
      whole += outermost;
      if (stack.function.empty()) stack.function = function;
      if (stack.source.empty() && !is_library_frame(outermost)) stack.source = outermost;
      if (stack.use != Use::kOther) continue;
      stack.use = contains(file, "/optim/") ? Use::kOptimizer
                  : function == "forward"   ? Use::kActivations
                  : is_one_of(function, {"_apply", "load_state_dict", "from_pretrained"}) ||
                          (function == "__init__" && contains(file, "/nn/modules/"))
                      ? Use::kWeights
                      : Use::kOther;
    }
    if (whole.empty()) return 0;
    if (stack.source.empty()) stack.source = outermost;
    repair_utf8(stack.function);
    repair_utf8(stack.source);
    const auto [known, is_new] = by_text_.try_emplace(std::move(whole), snapshot_.stacks.size());
    if (is_new) snapshot_.stacks.push_back(std::move(stack));
    return known->second;
  }

  const Pickle& pickle_;
  MemorySnapshot snapshot_;
  std::unordered_map<Id, uint32_t> by_list_;
  std::unordered_map<std::string, uint32_t> by_text_;
};

bool recognises(const ReaderInput& input) {
  return input.head.size() > 2 && input.head[0] == '\x80' && input.head[1] >= 2 &&
         input.head[1] <= 5;
}

std::optional<Timeline> read(const ReaderInput& input) {
  const size_t limit_bytes = memory_limit_bytes(input.settings);
  const std::string bytes = read_whole(input.source, limit_bytes);
  const Pickle pickle(bytes, limit_bytes);
  Timeline timeline;
  timeline.snapshot = SnapshotReader(pickle).read();
  return timeline;
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::memory_snapshot
