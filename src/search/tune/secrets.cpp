#include "search/tune/secrets.h"

#include <filesystem>

#include "base/text.h"

namespace ridgeline {

Secrets::Secrets(std::span<const std::string> command, const char* const* environment) {
  for (const std::string_view word : command.subspan(command.empty() ? 0 : 1)) {
    learn(word);
    learn(word.substr(word.find('=') + 1));
    learn_parts(word);
    if (word.size() > 2 && word[0] == '-' && word[1] != '-') learn(word.substr(2));  // as in -pWORD
  }
  for (; *environment != nullptr; ++environment) {
    const std::string_view setting = *environment;
    const std::string_view value = setting.substr(setting.find('=') + 1);
    learn(value);
    if (contains_any(value, {"://", "{"})) learn_parts(value);
  }
  std::ranges::sort(values_, std::greater(), &std::string::size);
}

void Secrets::learn(std::string_view value) {
  constexpr size_t kMinCharacters = 6;  // fewer would also match ordinary words and numbers
  std::error_code absent;
  if (value.size() >= kMinCharacters && !std::filesystem::exists(value, absent))
    values_.emplace_back(value);
}

void Secrets::learn_parts(std::string_view value) {
  if (const size_t scheme = value.find("://"); scheme != std::string_view::npos)
    learn_parts(value.substr(scheme + 3));
  while (!value.empty()) {
    const size_t end = std::min(value.find_first_of(" \t\n=:@,;&?\"'{}[]()"), value.size());
    learn(value.substr(0, end));
    value.remove_prefix(std::min(end + 1, value.size()));
  }
}

std::string Secrets::hidden_in(std::string text) const {
  constexpr std::string_view kStandIn = "REDACTED";
  for (const std::string& value : values_) {
    std::string hidden;
    size_t done = 0;
    for (size_t at = 0; (at = text.find(value, done)) != std::string::npos;
         done = at + value.size())
      hidden.append(text, done, at - done).append(kStandIn);
    if (done > 0) text = hidden.append(text, done);
  }
  return text;
}

}  // namespace ridgeline
