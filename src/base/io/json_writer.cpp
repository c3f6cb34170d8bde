#include "base/io/json_writer.h"

#include <fmt/core.h>

#include <cmath>

#include "base/controls.h"
#include "base/text.h"

namespace ridgeline {

std::string json_quoted(std::string_view text) {
  std::string valid(text);
  repair_utf8(valid);
  std::string quoted = "\"";
  for (std::string_view rest = valid; !rest.empty();) {
    if (rest[0] == '"' || rest[0] == '\\') quoted += '\\';
    const std::optional<Control> control = leading_control(rest);
    control ? quoted += fmt::format("\\u{:04x}", control->code) : quoted += rest[0];
    rest.remove_prefix(control ? control->bytes : 1);
  }
  return quoted + '"';
}

void JsonWriter::value(double number) {
  // Thirteen digits keep the nanoseconds of hours, and drop the noise of summing doubles.
  literal(std::isfinite(number) ? fmt::format("{:.13g}", number) : "null");
}

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  text_ += ": ";
  after_key_ = true;
  return *this;
}

void JsonWriter::literal(std::string_view text) {
  if (!after_key_ && depth_ > 0) {
    if (!is_first_) text_ += depth_ > expanded_depth_ ? ", " : ",";
    if (depth_ <= expanded_depth_) new_line();
  }
  after_key_ = is_first_ = false;
  text_ += text;
}

void JsonWriter::open(char bracket) {
  literal({&bracket, 1});
  ++depth_;
  is_first_ = true;
}

void JsonWriter::close(char bracket) {
  if (depth_-- <= expanded_depth_ && !is_first_) new_line();
  text_ += bracket;
  is_first_ = false;
}

void JsonWriter::new_line() {
  text_ += '\n';
  text_.append(2 * static_cast<size_t>(depth_), ' ');
}

}  // namespace ridgeline
