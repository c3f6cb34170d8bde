// The work that is owed: the ops that have been answered since the last launch.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "tape.h"

namespace ridgeline::replay {

/// Counts of ops on the device, without the views.
struct Tally {
  uint64_t replayed = 0;  // from a graph
  uint64_t captured = 0;  // of those, into a new graph
  uint64_t late = 0;      // owed, and then run one by one
  uint64_t eager = 0;
  uint64_t launches = 0;         // of graphs
  uint64_t spared_launches = 0;  // by those
  uint64_t planned_passes = 0;   // backward passes that were not dispatched

  uint64_t all() const { return replayed + late + eager; }
};

/// Keeps the tape and the graphs too, which is all the memory that the engine holds on the device.
class Stretch {
 public:
  Stretch(std::shared_ptr<Device> device, Tally& tally);

  const std::shared_ptr<Device>& device() const { return device_; }
  bool is_empty() const { return end_->length == 0; }
  bool has_graphs() const { return captured_ops_ > 0; }
  bool is_full() const;
  Tape::Node& end() const { return *end_; }
  const std::vector<Slot>& slots() const { return slots_; }
  bool has_draws() const { return draws_.has_value(); }

  /// Answers the call on the stack, and owes its work. If false, nothing has changed.
  bool owe(const Signature& signature, const Call& call, torch::jit::Stack& stack);
  /// Owes a whole stretch that has been settled before, on other slots. It must be empty.
  void owe(Tape::Node& end, std::vector<Slot> slots);
  bool should_end_before(const Signature& next) const { return tape_.would_rejoin(*end_, next); }
  bool is_time_to_launch() { return tape_.is_time_to_launch(*end_, held_bytes_); }

  /// Queues all owed work on the default stream.
  void settle(Graphs::Conditions conditions);
  /// Frees the graphs' memory. False if they are being launched.
  bool drop_graphs();

 private:
  /// The generator's state before the stretch's first random op, and after its last.
  struct Draws {
    RandomState first;
    RandomState next;
  };

  Link link_to(const at::Tensor& tensor);
  void add_slot(c10::Storage storage, char* base);
  void drop_slots_from(size_t first);
  bool can_draw() const;
  void draw(uint64_t count);
  void do_work(Graphs::Conditions conditions);
  void run_late(const Program& program);
  void clear();

  std::shared_ptr<Device> device_;
  Tally& tally_;
  Tape tape_;
  StagingArea staging_;
  size_t captured_ops_ = 0;

  Tape::Node* end_ = &tape_.root();
  const Signature* first_ = nullptr;
  std::vector<Slot> slots_;
  ska::flat_hash_map<const c10::StorageImpl*, uint32_t> slot_numbers_;
  int64_t held_bytes_ = 0;
  std::optional<Draws> draws_;
  bool is_launching_ = false;
  Step step_;  // kept for its capacity
};

}  // namespace ridgeline::replay
