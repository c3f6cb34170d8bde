#include "job/ops/origin.h"

#include <fmt/core.h>

#include <charconv>

#include "base/text.h"

namespace ridgeline {

std::string Origin::source() const {
  if (line == 0) return std::string(file);
  return fmt::format("{}({}){}{}", file, line, function.empty() ? "" : ": ", function);
}

std::string Origin::describe() const {
  if (callee != nullptr) return source() + ", down to " + callee->source();
  if (module == nullptr) return source();
  return file.empty() ? module->type : module->type + " at " + source();
}

Origin origin_of_frame(std::string_view name) {
  const size_t bracket = name.rfind('(', name.rfind("): "));
  if (bracket == std::string_view::npos) return {.file = name};
  Origin origin{.file = name.substr(0, bracket)};
  const char* end = name.data() + name.size();
  const std::string_view rest(std::from_chars(name.data() + bracket + 1, end, origin.line).ptr,
                              end);
  if (origin.line == 0 || !rest.starts_with(')')) return {.file = name};
  origin.function = without_prefix(rest.substr(1), ": ");
  return origin;
}

}  // namespace ridgeline
