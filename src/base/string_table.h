#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

using StringId = uint32_t;

/// Gives each distinct string a dense id, in order of first use. The empty string is always 0.
/// Views of the strings stay valid as the table grows.
class StringTable {
 public:
  StringTable();

  StringId intern(std::string_view text);
  std::string_view operator[](StringId id) const { return strings_[id]; }
  uint32_t size() const { return static_cast<uint32_t>(strings_.size()); }
  size_t bytes() const { return bytes_; }

 private:
  struct Slot {
    const std::string* text = nullptr;
    uint32_t hash = 0;
    StringId id = 0;
  };
  void grow();

  std::deque<std::string> strings_;
  // Open addressing: this lookup runs twice for each event of a trace.
  std::vector<Slot> slots_;
  size_t bytes_ = 0;
};

}  // namespace ridgeline
