#include "allocations.h"

#include <algorithm>

#include "device.h"
#include "diversions.h"
#include "tripwires.h"

namespace ridgeline::replay {
namespace {

c10::DataPtr (*allocators_own)(c10::Allocator*, size_t) = nullptr;
std::function<bool()>* room_maker = nullptr;  // never freed, as others allocate during the exit
thread_local AllocationWatch* allocation_watch = nullptr;
thread_local int64_t loans_open = 0;

c10::DataPtr allocate_plainly(size_t bytes) {
  const OwnWork own;  // it may sync under its lock
  return allocators_own(&backend::allocator(), bytes);
}

c10::DataPtr allocate_making_room(size_t bytes) {
  try {
    return allocate_plainly(bytes);
  } catch (const c10::OutOfMemoryError&) {
    if (!(*room_maker)()) throw;
  }
  return allocate_plainly(bytes);
}

}  // namespace

void watch_allocations(std::function<bool()> make_room) {
  room_maker = new std::function<bool()>(std::move(make_room));
  void** slot = virtual_slot(backend::allocator(), &c10::Allocator::allocate);
  allocators_own = reinterpret_cast<decltype(allocators_own)>(*slot);
  overwrite(slot, reinterpret_cast<void*>(&AllocationWatch::allocate));
}

c10::Storage new_storage(int64_t bytes) {
  const auto size = static_cast<size_t>(bytes);
  return {c10::Storage::use_byte_size_t(), size, allocate_plainly(size), &backend::allocator(),
          /*resizable=*/true};
}

c10::Storage borrowed_storage(char* address, int64_t bytes, c10::Device device) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          c10::DataPtr(address, device)};
}

bool is_allocators(const c10::Storage& storage) {
  static const c10::DeleterFnPtr deleter = backend::allocator().raw_deleter();
  return storage.data_ptr().get_deleter() == deleter;
}

AllocationWatch::AllocationWatch() : outer_(std::exchange(allocation_watch, this)) {}

AllocationWatch::~AllocationWatch() { allocation_watch = outer_; }

void AllocationWatch::lend(const Allocation& allocation, char* address, c10::Device device) {
  loans_.push_back({allocation, address, device});
}

std::optional<Allocation> AllocationWatch::find(const void* address) const {
  std::optional<Allocation> latest;
  for (const auto& [allocation, given] : seen_) {
    if (given == address) latest = allocation;
  }
  return latest;
}

int64_t AllocationWatch::open_loans() { return loans_open; }

bool AllocationWatch::is_loan(const c10::Storage& storage) {
  return storage.data_ptr().get_context() == &loans_open;
}

c10::DataPtr AllocationWatch::allocate(c10::Allocator* /*allocator*/, size_t bytes) {
  return allocation_watch ? allocation_watch->answer(bytes) : allocate_making_room(bytes);
}

c10::DataPtr AllocationWatch::answer(size_t bytes) {
  Allocation allocation{static_cast<int64_t>(bytes)};
  for (const auto& [earlier, address] : seen_) allocation.rank += earlier.bytes == allocation.bytes;
  c10::DataPtr memory;
  if (const auto loan = std::ranges::find(loans_, allocation, &Loan::allocation);
      loan != loans_.end()) {
    ++loans_open;
    const auto give_back = [](void* count) { --*static_cast<int64_t*>(count); };
    memory = c10::DataPtr(loan->address, &loans_open, give_back, loan->device);
  } else {
    memory = allocate_making_room(bytes);
  }
  seen_.emplace_back(allocation, memory.get());
  return memory;
}

}  // namespace ridgeline::replay
