#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

std::string json_quoted(std::string_view text);

/// Writes JSON that is always valid: text is escaped and made UTF-8, and NaN becomes null.
class JsonWriter {
 public:
  /// Containers nested deeper than `expanded_depth` stay on one line.
  explicit JsonWriter(int expanded_depth = 2) : expanded_depth_(expanded_depth) {}

  void value(std::string_view text) { literal(json_quoted(text)); }
  void value(const char* text) { value(std::string_view(text)); }
  void value(double number);
  void value(bool truth) { literal(truth ? "true" : "false"); }
  template <std::integral Integer>
  void value(Integer number) {
    literal(std::to_string(number));
  }
  template <typename T>
  void value(const std::optional<T>& maybe) {
    maybe ? value(*maybe) : literal("null");
  }
  template <typename T>
  void value(const std::vector<T>& items) {
    array([&] {
      for (const T& item : items) value(item);
    });
  }

  JsonWriter& key(std::string_view name);
  template <typename T>
  void field(std::string_view name, const T& content) {
    key(name).value(content);
  }

  template <typename WriteMembers>
  void object(WriteMembers write) {
    open('{');
    write();
    close('}');
  }
  template <typename WriteItems>
  void array(WriteItems write) {
    open('[');
    write();
    close(']');
  }
  template <typename T, typename WriteMembers>
  void object_or_null(const std::optional<T>& maybe, WriteMembers write) {
    maybe ? object([&] { write(*maybe); }) : literal("null");
  }
  /// An array with an object for each row.
  template <typename Rows, typename WriteRow>
  void objects(const Rows& rows, WriteRow write) {
    array([&] {
      for (const auto& row : rows) object([&] { write(row); });
    });
  }

  std::string finish() && { return std::move(text_) + "\n"; }

 private:
  void literal(std::string_view text);
  void open(char bracket);
  void close(char bracket);
  void new_line();

  std::string text_;
  int expanded_depth_;
  int depth_ = 0;
  bool is_first_ = true;
  bool after_key_ = false;
};

}  // namespace ridgeline
