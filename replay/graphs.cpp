#include "graphs.h"

#include "bounds.h"

namespace ridgeline::replay {
namespace {

/// Layers of one shape run one program, each with its own weights and so its own placement.
constexpr size_t kMaxUsualPlacements = 256;
constexpr size_t kMaxExactPlacements = 1024;
/// An allocator may go round a few arrangements before it repeats itself.
constexpr size_t kExactGraphsPerUsual = 6;
/// Copying less takes the GPU no longer than a launch.
constexpr int64_t kNegligibleBytes = 8 * kMib;

int64_t room_for(const Use& use) {
  constexpr int64_t kBlockBytes = 512;  // as the allocator aligns
  return (use.touched.end - use.origin() + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
}

bool is_small(const Use& use) { return use.touched.bytes() <= kSmallTensorBytes; }

}  // namespace

c10::Storage StagingArea::at_least(int64_t bytes) {
  const auto size = std::bit_ceil(static_cast<size_t>(std::max(bytes, kMib)));
  if (!storage_ || storage_.nbytes() < size) storage_ = new_storage(static_cast<int64_t>(size));
  return storage_;
}

Graphs::Graphs(Program program, std::span<const Slot> slots) : program_(std::move(program)) {
  for (size_t index = 0; index < slots.size(); ++index) {
    const bool is_made = program_.uses()[index].is_made;
    histories_.push_back({slots[index].storage.getWeakStorageImpl(), slots[index].base,
                          /*moves=*/is_made, /*is_kept=*/!is_made});
  }
}

Graphs::Outcome Graphs::launch(std::span<const Slot> slots, Conditions conditions, Device& device,
                               StagingArea& staging) {
  update_histories(slots);
  bound_variants(slots);
  Outcome outcome = Outcome::kLaunched;
  const auto is_ready = [&](Variants::value_type& entry, bool is_wanted) {
    auto& [placement, variant] = entry;
    if (!variant.graph && ++variant.visits >= kVisitsToCapture && is_wanted &&
        conditions.may_capture && !has_failed_) {
      capture(placement, slots, variant, device, staging);
      outcome = Outcome::kCapturedAndLaunched;
    }
    return static_cast<bool>(variant.graph);
  };

  auto& usual = *usual_.try_emplace(usual_placement(slots, conditions.has_other_streams)).first;
  const int64_t bytes = staged_bytes(usual.first);
  const auto launches = static_cast<int64_t>(program_.launches());
  if (bytes > std::max(kNegligibleBytes, kCheapStagedBytesPerOp * launches)) {
    auto& exact = *exact_.try_emplace(with_large_slots_fixed(usual.first, slots)).first;
    if (is_ready(exact, exact_graphs_ < kExactGraphsPerUsual * usual_.size())) {
      exact_graphs_ += outcome == Outcome::kCapturedAndLaunched;
      replay(exact.second, slots, device);
      return outcome;
    }
  }
  if (!is_ready(usual, bytes <= kMaxStagedBytesPerOp * launches)) return Outcome::kNone;
  replay(usual.second, slots, device);
  return outcome;
}

void Graphs::drop() {
  usual_.clear();
  exact_.clear();
  exact_graphs_ = 0;
  has_any_ = false;
}

/// A large slot with another storage, while the first still lives, is taken for another layer's.
void Graphs::update_histories(std::span<const Slot> slots) {
  for (size_t index = 0; index < slots.size(); ++index) {
    const Slot& slot = slots[index];
    const Use& use = program_.uses()[index];
    SlotHistory& history = histories_[index];
    history.is_kept = history.is_kept || (slot.is_held() && use.touched.bytes() > 0);
    if (history.moves) continue;
    const bool is_first =
        history.first_storage._unsafe_get_target() == slot.storage.unsafeGetStorageImpl();
    history.moves = history.first_storage.expired() ||
                    (slot.base != history.first_base && (is_first || is_small(use)));
  }
}

Graphs::Placement Graphs::usual_placement(std::span<const Slot> slots,
                                          bool has_other_streams) const {
  Placement placement(slots.size(), kTemporary);
  for (size_t index = 0; index < slots.size(); ++index) {
    const Use& use = program_.uses()[index];
    if (!histories_[index].is_kept) continue;
    const bool may_be_staged = use.is_made || !use.has_gaps || !has_other_streams;
    placement[index] = histories_[index].moves && may_be_staged
                           ? kStaged
                           : reinterpret_cast<uintptr_t>(slots[index].base);
  }
  return placement;
}

Graphs::Placement Graphs::with_large_slots_fixed(Placement placement,
                                                 std::span<const Slot> slots) const {
  for (size_t index = 0; index < slots.size(); ++index) {
    if (placement[index] == kStaged && !is_small(program_.uses()[index]))
      placement[index] = reinterpret_cast<uintptr_t>(slots[index].base);
  }
  return placement;
}

int64_t Graphs::staged_bytes(const Placement& placement) const {
  int64_t bytes = 0;
  for (size_t index = 0; index < placement.size(); ++index) {
    if (placement[index] == kStaged) bytes += room_for(program_.uses()[index]);
  }
  return bytes;
}

void Graphs::bound_variants(std::span<const Slot> slots) {
  const auto has_no_graph = [](const auto& entry) { return !entry.second.graph; };
  if (exact_.size() > kMaxExactPlacements + exact_graphs_) std::erase_if(exact_, has_no_graph);
  if (usual_.size() <= kMaxUsualPlacements) return;
  // No model has so many layers. These are batches, or results that the job keeps.
  for (size_t index = 0; index < slots.size(); ++index)
    histories_[index].moves |= slots[index].base != histories_[index].first_base;
  usual_.clear();
}

void Graphs::capture(const Placement& placement, std::span<const Slot> slots, Variant& variant,
                     Device& device, StagingArea& staging) {
  try {
    variant.staging = staging.at_least(staged_bytes(placement));
    char* free = address_of(variant.staging);
    std::vector<char*> bases(slots.size());
    for (size_t index = 0; index < slots.size(); ++index) {
      if (placement[index] == kStaged) {
        bases[index] = free - program_.uses()[index].origin();
        free += room_for(program_.uses()[index]);
        variant.staged_bases.emplace_back(index, bases[index]);
      } else if (placement[index] != kTemporary) {
        bases[index] = slots[index].base;
      }
    }
    variant.graph =
        device.capture([this, bases] { program_.run(bases, Program::Results::kWrittenInPlace); },
                       program_.has_draws());
  } catch (const std::exception&) {
    // As when memory is short. No work has been done, so the ops can still be run one by one.
  }
  (variant.graph ? has_any_ : has_failed_) = true;
}

void Graphs::replay(const Variant& variant, std::span<const Slot> slots, Device& device) const {
  c10::SmallVector<Copy, 64> before;
  c10::SmallVector<Copy, 64> after;
  for (const auto& [index, staged] : variant.staged_bases) {
    const auto& [touched, written, is_made, has_gaps, last_step] = program_.uses()[index];
    char* own = slots[index].base;
    if (!is_made) before.push_back({own + touched.begin, staged + touched.begin, touched.bytes()});
    if (written.bytes() > 0 && slots[index].is_held())
      after.push_back({staged + written.begin, own + written.begin, written.bytes()});
  }
  device.copy({before.data(), before.size()});
  variant.graph();
  device.copy({after.data(), after.size()});
}

}  // namespace ridgeline::replay
