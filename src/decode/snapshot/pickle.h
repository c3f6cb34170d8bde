#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ridgeline {

/// A pickle of plain data: numbers, strings, lists, tuples and dictionaries. Nothing in it is run.
/// It refers to its bytes.
class Pickle {
 public:
  /// A value's place. Values may be shared, and a list may even hold itself.
  using Id = uint32_t;
  static constexpr Id kNothing = 0;

  /// Throws `Error` if it is damaged, or would call any code to be loaded.
  Pickle(std::string_view bytes, size_t max_memory_bytes);

  Id root() const { return stack_.back(); }
  // Asked of a value of another type, these give 0, "", none and kNothing.
  int64_t number(Id id) const { return values_[id].number; }
  std::string_view text(Id id) const { return values_[id].text; }
  std::span<const Id> items(Id id) const;
  Id member(Id dictionary, std::string_view key) const;
  /// A dictionary's keys and values, in turn.
  std::span<const Id> members(Id id) const;

 private:
  struct Value {
    int64_t number = 0;
    std::string_view text;
    std::vector<Id> items;  // a dictionary's keys and values take turns
    bool is_dictionary = false;
  };

  /// False once the pickle has ended.
  bool step();
  std::string_view take(uint64_t bytes);
  uint64_t take_unsigned(uint64_t bytes);
  int64_t take_signed(uint64_t bytes);
  void push(Value value);
  std::vector<Id> pop(size_t count);
  std::vector<Id> pop_to_mark();
  void extend(const std::vector<Id>& items);
  void remember(uint64_t slot);
  void recall(uint64_t slot);

  std::string_view rest_;
  size_t max_values_;
  std::vector<Value> values_{1};
  std::vector<Id> stack_;
  std::vector<size_t> marks_;
  std::vector<Id> memo_;
};

}  // namespace ridgeline
