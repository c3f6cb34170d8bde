// The graphs of one program, and the choice among them.
//
// A graph works on fixed addresses, while the job's tensors lie wherever its allocator puts them.
// So each slot is placed in one of three ways:
//   fixed       The graph uses the slot's own address, and is launched only when that is the same.
//   staged      The graph uses a place in the staging area. The data is copied there before the
//               launch, and what was written is copied back after it.
//   temporary   The stretch makes it and the job has dropped it, so the graph keeps it to itself.
// Any placement is right. A good one recurs and copies little: weights are fixed, and batches are
// staged. Large activations are staged at first, and fixed if their addresses turn out to recur.
#pragma once

#include <map>

#include "program.h"

namespace ridgeline::replay {

struct Slot {
  c10::Storage storage;
  char* base = nullptr;  // aligned

  /// By anyone but the stretch.
  bool is_held() const { return storage.use_count() > 1; }
};

/// Shared by all graphs, since each is done with it when the next begins.
class StagingArea {
 public:
  /// Graphs hold on to what they were given, when a larger area takes its place.
  c10::Storage at_least(int64_t bytes);

 private:
  c10::Storage storage_;
};

class Graphs {
 public:
  enum class Outcome { kNone, kLaunched, kCapturedAndLaunched };

  Graphs(Program program, std::span<const Slot> slots);

  const Program& program() const { return program_; }
  bool has_any() const { return has_any_; }

  void drop();

  struct Conditions {
    /// Libraries keep their plans by thread, so only the ops' own thread may capture them.
    bool may_capture;
    /// Then another stream may be writing between the elements that this one does.
    bool has_other_streams;
  };

  /// Does the program's work on these slots, unless the outcome is kNone.
  Outcome launch(std::span<const Slot> slots, Conditions conditions, Device& device,
                 StagingArea& staging);

 private:
  /// By slot: its address if it is fixed, or one of these two.
  using Placement = std::vector<uintptr_t>;
  static constexpr uintptr_t kTemporary = 0;
  static constexpr uintptr_t kStaged = 1;

  /// What has been seen of a slot. Its flags are only ever set, so the placement comes to rest.
  struct SlotHistory {
    c10::weak_intrusive_ptr<c10::StorageImpl> first_storage;
    const char* first_base;
    bool moves;
    bool is_kept;
  };

  struct Variant {
    uint32_t visits = 0;
    Graph graph;
    c10::Storage staging;
    std::vector<std::pair<size_t, char*>> staged_bases;  // by slot
  };
  using Variants = std::map<Placement, Variant>;

  void update_histories(std::span<const Slot> slots);
  Placement usual_placement(std::span<const Slot> slots, bool has_other_streams) const;
  Placement with_large_slots_fixed(Placement placement, std::span<const Slot> slots) const;
  int64_t staged_bytes(const Placement& placement) const;
  void bound_variants(std::span<const Slot> slots);
  void capture(const Placement& placement, std::span<const Slot> slots, Variant& variant,
               Device& device, StagingArea& staging);
  void replay(const Variant& variant, std::span<const Slot> slots, Device& device) const;

  Program program_;
  std::vector<SlotHistory> histories_;
  Variants usual_;
  Variants exact_;  // with the large slots fixed
  size_t exact_graphs_ = 0;
  bool has_any_ = false;
  bool has_failed_ = false;
};

}  // namespace ridgeline::replay
