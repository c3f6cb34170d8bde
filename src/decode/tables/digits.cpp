#include "decode/tables/digits.h"

#include <utility>

#include "base/text.h"

namespace ridgeline::tables {

std::string Digits::plain(char mark) const {
  std::string number = body;
  std::erase(number, other_mark(mark == kNoMark ? '.' : mark));
  std::replace(number.begin(), number.end(), ',', '.');
  return number + exponent;
}

Digits digits_of(std::string_view text) {
  Digits digits;
  if (text.starts_with('-')) digits.body = "-";
  text = without_prefix(text, "-");
  while (!text.empty()) {
    if (is_digit(text[0]) || text[0] == '.' || text[0] == ',') {
      digits.body += text[0];
      text.remove_prefix(1);
      continue;
    }
    std::string_view rest = text;
    for (const char* space : {" ", "'", "\u2019", "\xA0"}) {
      if (rest.size() == text.size()) rest = without_prefix(text, space);
    }
    if (rest.size() == text.size() || rest.empty() || !is_digit(rest[0]) || digits.body.empty())
      break;
    digits.is_spaced = true;
    text = rest;
  }
  if (text.size() > 1 && (text[0] == 'e' || text[0] == 'E') &&
      text.find_first_not_of("+-0123456789", 1) == std::string_view::npos)
    digits.exponent = std::exchange(text, "");
  digits.rest = text;
  return digits;
}

char mark_of(const Digits& digits) {
  const std::string_view body = without_prefix(digits.body, "-");
  const size_t last = body.find_last_of(".,");
  if (last == std::string_view::npos) return kNoMark;
  const char mark = body[last];
  if (body.find(mark) != last) return other_mark(mark);
  const bool could_group = body.size() - last == 4 && last >= 1 && last <= 3 && body[0] != '0' &&
                           !contains(body, std::string(1, other_mark(mark)));
  return could_group && !digits.is_spaced && digits.exponent.empty() ? kEitherMark : mark;
}

}  // namespace ridgeline::tables
