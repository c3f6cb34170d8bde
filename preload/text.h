#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <string_view>

namespace ridgeline::preload {

/// A C string on the stack. What does not fit is dropped, and remembered.
template <size_t Capacity>
class Text {
 public:
  template <typename... Parts>
  explicit Text(const Parts&... parts) {
    cut_to(0);
    (add(parts), ...);
  }

  void add(std::string_view part) {
    is_too_long_ |= size_ + part.size() >= Capacity;
    if (is_too_long_) return;
    std::copy(part.begin(), part.end(), letters_.begin() + size_);
    cut_to(size_ + part.size());
  }
  void add(long number) {
    std::array<char, 24> digits;
    add({digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
  }
  /// Also after writing through `data`.
  void cut_to(size_t size) { letters_[size_ = size] = '\0'; }

  char* data() { return letters_.data(); }
  const char* c_str() const { return letters_.data(); }
  std::string_view view() const { return {letters_.data(), size_}; }
  size_t size() const { return size_; }
  size_t room() const { return Capacity - 1 - size_; }
  bool is_too_long() const { return is_too_long_; }

 private:
  std::array<char, Capacity> letters_;
  size_t size_ = 0;
  bool is_too_long_ = false;
};

using Path = Text<PATH_MAX>;

/// Removes what comes before the first separator, and that too, and returns the former.
inline std::string_view take_until(char separator, std::string_view& text) {
  const std::string_view first(text.data(), std::min(text.find(separator), text.size()));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

/// What comes before the last slash: "" for the root, or if there is none.
inline std::string_view parent_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  return {path.data(), slash == std::string_view::npos ? 0 : slash};
}

inline std::string_view name_of(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

}  // namespace ridgeline::preload
