// Stands between ops and the device's allocator, which still owns all memory.
#pragma once

#include <c10/core/Storage.h>

#include <functional>
#include <optional>
#include <vector>

namespace ridgeline::replay {

/// `make_room` is called when an allocation fails. If it returns true, that is tried once more.
void watch_allocations(std::function<bool()> make_room);

/// Never makes room.
c10::Storage new_storage(int64_t bytes);
c10::Storage borrowed_storage(char* address, int64_t bytes, c10::Device device);

/// False for memory that the allocator did not give out, which others may write or free unseen.
bool is_allocators(const c10::Storage& storage);

/// Names one of an op's allocations: the first, second or later one of its size.
struct Allocation {
  int64_t bytes = 0;
  int64_t rank = 0;

  bool operator==(const Allocation&) const = default;
};

/// Sees this thread's allocations while it lives, and can answer them with given memory. That is
/// how an op is made to write its result where it was promised.
class AllocationWatch {
 public:
  AllocationWatch();
  AllocationWatch(const AllocationWatch&) = delete;
  ~AllocationWatch();

  void lend(const Allocation& allocation, char* address, c10::Device device);
  /// The latest that was given this address.
  std::optional<Allocation> find(const void* address) const;
  /// Loans on this thread that some tensor still holds.
  static int64_t open_loans();
  static bool is_loan(const c10::Storage& storage);

  /// In place of the allocator's own function.
  static c10::DataPtr allocate(c10::Allocator* allocator, size_t bytes);

 private:
  struct Loan {
    Allocation allocation;
    char* address;
    c10::Device device;
  };

  c10::DataPtr answer(size_t bytes);

  std::vector<Loan> loans_;
  std::vector<std::pair<Allocation, const void*>> seen_;
  AllocationWatch* outer_;
};

}  // namespace ridgeline::replay
