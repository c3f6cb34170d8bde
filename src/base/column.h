#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

namespace ridgeline {

/// A growing array of plain records. Unlike std::vector it grows by realloc, which remaps a large
/// block rather than copying it, so peak memory stays at the size of the data.
template <typename T>
class Column {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Column() = default;
  Column(const Column&) = delete;
  Column& operator=(const Column&) = delete;
  Column(Column&& other) noexcept { swap(other); }
  Column& operator=(Column&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Column() { std::free(data_); }

  void push_back(const T& value) {
    if (size_ == capacity_) grow();
    data_[size_++] = value;
  }
  /// Also gives back the room beyond, which may be most of a huge page.
  void truncate(size_t size) { reallocate(std::max<size_t>(size_ = size, 1)); }

  uint32_t size() const { return static_cast<uint32_t>(size_); }
  bool empty() const { return size_ == 0; }
  size_t bytes() const { return size_ * sizeof(T); }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }

 private:
  void grow() {
    reallocate(capacity_ * 2 + 64);
    ask_for_huge_pages();
  }
  void reallocate(size_t capacity) {
    void* grown = std::realloc(data_, capacity * sizeof(T));
    if (grown == nullptr) throw std::bad_alloc();
    data_ = static_cast<T*>(grown);
    capacity_ = capacity;
  }
  /// To fault small pages in takes longer than to fill them. The advice covers the allocator's
  /// whole mapping, since one that is split cannot be remapped.
  void ask_for_huge_pages() {
    constexpr size_t kMinBytes = size_t{16} << 20;
    if (capacity_ * sizeof(T) < kMinBytes) return;
    const size_t offset = reinterpret_cast<uintptr_t>(data_) % static_cast<size_t>(getpagesize());
    madvise(reinterpret_cast<char*>(data_) - offset, offset + malloc_usable_size(data_),
            MADV_HUGEPAGE);
  }
  void swap(Column& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  T* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace ridgeline
