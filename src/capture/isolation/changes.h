#pragma once

// What ridgeline and the preloaded library share about a layer. The library has no C++ runtime and
// runs in signal handlers, so nothing here allocates, throws or locks.

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace ridgeline::isolation {

/// In a layer's folder, beside the library. The job's own /a/b is kept at LAYER/files/a/b.
constexpr std::string_view kOwnFiles = "/files";
constexpr std::string_view kChangesFile = "/changes";
/// A link to the folder that stands for the root among the job's own files in shared memory.
constexpr std::string_view kOwnMemory = "/memory";

/// The sixth argument of the library's system calls, by which the seccomp filter knows them.
constexpr uint32_t kLibraryCall = 0x7269'6467;

/// Facts about paths, in a file that every process of the job maps. A fact is never withdrawn.
/// All zeros is an empty set.
class Changes {
 public:
  enum class Fact : uint8_t {
    kOwned,     // the layer alone says what is at this path and below it, if anything
    kShadowed,  // a real folder whose listing differs
    kRestyled,  // a real folder whose mode is that of its shadow
    kKept,      // this path, and all below it, is written for real
    kGuarded,   // but for this one, and all below it
    kUnlisted,  // the layer's own folder
  };

  /// False if there is no more room.
  bool add(Fact fact, std::string_view path) {
    const uint64_t key = key_of(static_cast<uint64_t>(fact), path);
    for (size_t probe = 0; probe < kMaxProbes; ++probe) {
      uint64_t found = 0;
      if (slots_[(key + probe) % kSlots].compare_exchange_strong(found, key) || found == key) {
        set_bit(key);
        return true;
      }
    }
    return false;
  }

  bool has(Fact fact, std::string_view path) const {
    const uint64_t key = key_of(static_cast<uint64_t>(fact), path);
    if (!has_bit(key)) return false;
    for (size_t probe = 0; probe < kMaxProbes; ++probe) {
      const uint64_t found = slots_[(key + probe) % kSlots];
      if (found == key || found == 0) return found == key;
    }
    return false;
  }

  /// A path in which no name has been touched leads where it always did, unless a link on the way
  /// has changed. That is how most reads cost no system call of ours.
  void touch_name(std::string_view name) { set_bit(key_of(kName, name)); }
  bool may_have_touched(std::string_view name) const { return has_bit(key_of(kName, name)); }
  void touch_links() { has_touched_links_ = true; }
  bool has_touched_links() const { return has_touched_links_; }

 private:
  static constexpr size_t kSlots = size_t{1} << 21;
  static constexpr size_t kMaxProbes = 4096;
  static constexpr size_t kWords = size_t{1} << 15;
  static constexpr uint64_t kName = 255;

  /// FNV-1a, with its high bits folded in. Never 0.
  static uint64_t key_of(uint64_t kind, std::string_view text) {
    constexpr uint64_t kPrime = 0x100'0000'01b3;
    uint64_t hash = (0xcbf2'9ce4'8422'2325 ^ kind) * kPrime;
    for (const char letter : text) hash = (hash ^ static_cast<uint8_t>(letter)) * kPrime;
    return (hash ^ hash >> 32) | uint64_t{1} << 63;
  }
  void set_bit(uint64_t key) { bits_[key / 64 % kWords] |= uint64_t{1} << key % 64; }
  bool has_bit(uint64_t key) const { return (bits_[key / 64 % kWords] >> key % 64 & 1) != 0; }

  std::atomic<bool> has_touched_links_;
  std::array<std::atomic<uint64_t>, kWords> bits_;  // spares a reader the slots' page faults
  std::array<std::atomic<uint64_t>, kSlots> slots_;
};

}  // namespace ridgeline::isolation
