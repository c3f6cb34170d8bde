#include "stretch.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include "bounds.h"

namespace ridgeline::replay {
namespace {

/// The ops gave their warnings when they ran eagerly.
class Silence final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

Stretch::Stretch(std::shared_ptr<Device> device, Tally& tally)
    : device_(std::move(device)), tally_(tally) {}

bool Stretch::is_full() const { return tape_.is_full() || captured_ops_ > kMaxCapturedOps; }

bool Stretch::owe(const Signature& signature, const Call& call, torch::jit::Stack& stack) {
  if (is_empty() && tape_.leads_nowhere(signature)) return false;
  if (signature.draws > 0 && !can_draw()) return false;
  c10::SmallVector<c10::Storage, 4> buffers;
  try {
    c10::OptionalDeviceGuard on_device;
    if (backend::current_index() != device_->id().index()) on_device.reset_device(device_->id());
    for (const Allocation& buffer : signature.buffers) buffers.push_back(new_storage(buffer.bytes));
  } catch (const c10::OutOfMemoryError&) {
    return false;
  }

  const size_t slots_before = slots_.size();
  step_.signature = &signature;
  step_.links.clear();
  for (const Call::Operand& operand : call.operands())
    step_.links.push_back(link_to(*operand.tensor));
  step_.first_made_slot = static_cast<uint32_t>(slots_.size());
  Tape::Node* next = tape_.follow(*end_, step_);
  if (next == nullptr) {
    drop_slots_from(slots_before);
    return false;
  }

  if (is_empty()) first_ = &signature;
  end_ = next;
  if (signature.draws > 0) draw(signature.draws);
  signature.answer(call, {buffers.data(), buffers.size()}, stack);
  for (c10::Storage& buffer : buffers) {
    held_bytes_ += static_cast<int64_t>(buffer.nbytes());
    char* base = address_of(buffer);
    add_slot(std::move(buffer), base);
  }
  return true;
}

void Stretch::owe(Tape::Node& end, std::vector<Slot> slots) {
  end_ = &end;
  slots_ = std::move(slots);
}

/// A slot's base goes with its first operand, so that slices of one dataset all look alike.
Link Stretch::link_to(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  char* address = address_of(tensor);
  const auto known = slot_numbers_.find(tensor.storage().unsafeGetStorageImpl());
  if (known != slot_numbers_.end()) return {known->second, address - slots_[known->second].base};
  const int64_t offset_bytes = reinterpret_cast<intptr_t>(address) % kAlignmentBytes;
  add_slot(tensor.storage(), address - offset_bytes);
  return {static_cast<uint32_t>(slots_.size() - 1), offset_bytes};
}

void Stretch::add_slot(c10::Storage storage, char* base) {
  slot_numbers_.emplace(storage.unsafeGetStorageImpl(), static_cast<uint32_t>(slots_.size()));
  slots_.push_back({std::move(storage), base});
}

void Stretch::drop_slots_from(size_t first) {
  for (; slots_.size() > first; slots_.pop_back())
    slot_numbers_.erase(slots_.back().storage.unsafeGetStorageImpl());
}

/// A graph draws one unbroken run of numbers.
bool Stretch::can_draw() const { return !draws_ || device_->random_state() == draws_->next; }

/// The generator moves on at once, so the job always finds it where it would be.
void Stretch::draw(uint64_t count) {
  const std::lock_guard lock(*device_->generator_mutex());
  const RandomState now = *device_->random_state();
  draws_ = Draws{draws_ ? draws_->first : now, {now.seed, now.offset + count}};
  device_->set_random_state(draws_->next);
}

void Stretch::settle(Graphs::Conditions conditions) {
  if (is_empty()) return;
  const auto cleared = c10::make_scope_exit([&] { clear(); });
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  const c10::InferenceMode outside_inference(false);
  const c10::impl::ForceDispatchKeyGuard plain_keys(c10::default_included_set,
                                                    c10::default_excluded_set);
  device_->on_default_stream([&] {
    if (!draws_) return do_work(conditions);
    const RandomState now = *device_->random_state();
    const auto restored = c10::make_scope_exit([&] { device_->set_random_state(now); });
    device_->set_random_state(draws_->first);
    do_work(conditions);
  });
}

void Stretch::do_work(Graphs::Conditions conditions) {
  const size_t ops = end_->length;
  if (first_ != nullptr) tape_.note_end(*end_, *first_);
  end_->ends_on_other_threads += !conditions.may_capture;
  if (!end_->graphs)
    end_->graphs = std::make_unique<Graphs>(Program(end_->path(), device_->id()), slots_);
  is_launching_ = true;
  const Graphs::Outcome outcome = end_->graphs->launch(slots_, conditions, *device_, staging_);
  is_launching_ = false;
  switch (outcome) {
    case Graphs::Outcome::kCapturedAndLaunched:
      captured_ops_ += ops;
      tally_.captured += ops;
      [[fallthrough]];
    case Graphs::Outcome::kLaunched:
      tally_.replayed += ops;
      ++tally_.launches;
      tally_.spared_launches += end_->launches;
      break;
    case Graphs::Outcome::kNone: tally_.late += ops; run_late(end_->graphs->program());
  }
}

/// What the job has dropped is freed first, so that the ops need no more memory than eagerly.
void Stretch::run_late(const Program& program) {
  std::vector<char*> bases(slots_.size());
  for (size_t index = 0; index < slots_.size(); ++index) {
    if (program.uses()[index].is_made && !slots_[index].is_held())
      slots_[index].storage = {};
    else
      bases[index] = slots_[index].base;
  }
  program.run(bases, Program::Results::kCopied);
}

bool Stretch::drop_graphs() {
  if (is_launching_) return false;
  tape_.drop_graphs();
  staging_ = {};
  captured_ops_ = 0;
  return true;
}

void Stretch::clear() {
  end_ = &tape_.root();
  slots_.clear();
  slot_numbers_.clear();
  held_bytes_ = 0;
  draws_.reset();
  first_ = nullptr;
  is_launching_ = false;
}

}  // namespace ridgeline::replay
