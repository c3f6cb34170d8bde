#include "search/tune/secrets.h"

#include <unistd.h>

#include <cctype>
#include <filesystem>
#include <utility>

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {
namespace {

using Found = std::vector<std::string_view>;  // parts of one text

constexpr std::string_view kSpaces = " \t\r\n";

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }
bool is_in_name(char c) { return is_alphanumeric(c) || c == '_' || c == '-'; }

/// By its last word, so that --max-tokens, --tokenizer and --key-file are none.
bool names_secret(std::string_view name) {
  std::string words = lower_case(name);
  std::ranges::replace_if(
      words, [](char c) { return !is_alphanumeric(c); }, ' ');
  const std::vector<std::string_view> parts = split(trimmed(words), ' ');
  const std::string_view last = parts.back();
  if (parts.size() > 1 &&
      is_one_of(parts[parts.size() - 2],
                {"bos", "eos", "pad", "unk", "mask", "sep", "cls", "stop", "image", "instance"}) &&
      last == "token")
    return false;
  return is_one_of(last, {"pass", "pw", "pwd", "pat", "sig", "auth", "dsn", "creds"}) ||
         any_in(Words{"token", "key", "secret", "password", "passwd", "passphrase", "credential",
                      "credentials", "authorization", "cookie", "signature", "webhook"},
                [&](std::string_view end) { return last.ends_with(end); });
}

bool gives_secret(std::string_view name, std::string_view value) {
  constexpr size_t kMaxField = 24;
  if (value.empty() || value.starts_with("--") || value.starts_with('$') || !names_secret(name) ||
      is_one_of(lower_case(value), {"true", "false", "none", "null", "yes", "no", "0", "1"}))
    return false;
  // As in --label-key text, a key is often a field of the data.
  const std::string lower = lower_case(name);
  const bool is_field =
      lower.ends_with("key") && value.size() <= kMaxField &&
      value.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string_view::npos &&
      contains_any(lower, {"input", "output", "label", "text", "image", "prompt", "answer",
                           "target", "data", "model", "state", "sort", "metric", "group", "split"});
  return !is_field;
}

/// Hexadecimal, or as irregular as random letters and digits are. A run's name is neither.
bool looks_random(std::string_view run) {
  constexpr size_t kMinHexadecimal = 32;
  constexpr size_t kMinMixed = 20;
  if (run.size() >= kMinHexadecimal &&
      run.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos)
    return true;
  const auto kind = [](char c) { return is_digit(c) ? 0 : c >= 'a' ? 1 : 2; };
  size_t changes = 0;
  for (size_t i = 1; i < run.size(); ++i) changes += kind(run[i]) != kind(run[i - 1]) ? 1 : 0;
  return run.size() >= kMinMixed && 5 * changes >= 2 * run.size() && any_in(run, is_digit);
}

bool has_secret_form(std::string_view word) {
  const Words prefixes{"hf_",         "sk-",    "ghp_",  "gho_",  "ghs_",   "ghu_",
                       "github_pat_", "glpat-", "xoxb-", "xoxp-", "nvapi-", "wandb_v1_",
                       "AKIA",        "ASIA",   "AIza",  "eyJ"};
  const auto any_run = [](std::string_view text, auto test) {
    std::string runs(text);
    std::ranges::replace(runs, '-', '_');
    return any_in(split(runs, '_'), test);
  };
  // In a name such as hf_datasets_v2, each long part is an ordinary word.
  const auto is_no_word = [](std::string_view run) {
    return run.size() >= 20 ||
           (run.size() >= 8 && (lower_case(run) != run || any_in(run, is_digit)));
  };
  return any_run(word, looks_random) || any_in(prefixes, [&](std::string_view prefix) {
           return word.starts_with(prefix) && any_run(word.substr(prefix.size()), is_no_word);
         });
}

/// The value that begins a text: in quotes, or else up to one of `ends`.
std::string_view leading_value(std::string_view text, std::string_view ends) {
  if (text.starts_with('"') || text.starts_with('\''))
    return text.substr(1, text.find(text[0], 1) - 1);
  return text.substr(0, text.find_first_of(ends));
}

/// What `--name`, `name=` or `"name":` is given, where `after` follows the name.
std::string_view value_after(std::string_view name, std::string_view after) {
  constexpr std::string_view kEnds = " \t\r\n&;,\"')}";
  if (after.starts_with('"') || after.starts_with('\'')) after.remove_prefix(1);
  const bool is_assigned = after.starts_with('=') || after.starts_with(':');
  if (!is_assigned && !(name.starts_with("--") && after.starts_with(' '))) return {};
  after = trimmed(after.substr(1));
  for (const std::string_view scheme : {"Bearer ", "Basic ", "token "})
    after = without_prefix(after, scheme);
  return leading_value(after, kEnds);
}

/// Its user and password, and the path of a web hook.
void find_in_urls(std::string_view text, Found& found) {
  for (size_t at = text.find("://"); at != std::string_view::npos; at = text.find("://", at + 1)) {
    const std::string_view url = leading_value(text.substr(at + 3), kSpaces);
    const size_t colon = url.find(':');
    const size_t slash = url.find('/');
    // A password may hold a slash.
    const size_t host = (colon < slash ? url : url.substr(0, slash)).rfind('@');
    if (host != std::string_view::npos) {
      const size_t start = colon < host ? colon + 1 : 0;
      found.push_back(url.substr(start, host - start));
    }
    if (slash != std::string_view::npos && contains_any(url, {"hooks.", "/webhook"}))
      found.push_back(url.substr(slash + 1));
  }
}

Found secrets_in(std::string_view text) {
  Found found;
  find_in_urls(text, found);
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_in_name));
    rest.remove_prefix(std::max<size_t>(word.size(), 1));
    if (word.empty()) continue;
    if (has_secret_form(word)) found.push_back(word);
    if (!names_secret(word)) continue;
    if (const std::string_view value = value_after(word, rest); gives_secret(word, value))
      found.push_back(value);
  }
  return found;
}

/// In one word of a command line a value may hold any character.
Found secrets_in_word(std::string_view word, std::string_view word_before) {
  if (is_one_of(word_before, {"-c", "-lc", "-ec"})) return secrets_in(word);  // a whole script
  const bool follows_flag = word_before.starts_with('-') && !contains(word_before, "=");
  if (follows_flag && gives_secret(word_before, word)) return {word};
  const size_t equals = word.find('=');
  const std::string_view name = word.substr(0, equals);
  if (equals != std::string_view::npos && name.find_first_of(" ?") == std::string_view::npos &&
      gives_secret(name, word.substr(equals + 1)))
    return {word.substr(equals + 1)};
  // A commit's hash, or a folder that is named after one, only looks like a key.
  std::error_code absent;
  const std::string_view flag = equals == std::string_view::npos ? word_before : name;
  const bool is_plain = std::ranges::all_of(word.substr(equals + 1), is_alphanumeric);
  if ((is_plain && contains_any(flag, {"revision", "commit", "hash"})) ||
      std::filesystem::exists(word.substr(equals + 1), absent))
    return {};
  return secrets_in(word);
}

std::string masked(std::string_view text, Found parts) {
  std::ranges::sort(parts, {}, [](std::string_view part) { return part.data(); });
  std::string shown;
  size_t done = 0;
  for (const std::string_view part : parts) {
    if (part.empty()) continue;
    const auto start = static_cast<size_t>(part.data() - text.data());
    if (start >= done) shown.append(text.substr(done, start - done)).append(Secrets::kStandIn);
    done = std::max(done, start + part.size());
  }
  return shown.append(text.substr(done));
}

}  // namespace

Secrets::Secrets(std::span<const std::string> command) {
  // A shorter one would also match ordinary words and numbers.
  constexpr size_t kMinKnown = 6;
  const auto learn = [&](const Found& found) {
    for (const std::string_view secret : found) {
      if (secret.size() >= kMinKnown) known_.emplace_back(secret);
    }
  };
  for (char* const* variable = environ; *variable != nullptr; ++variable) {
    const std::string_view name = split(*variable, '=')[0];
    const std::string_view value = without_prefix(*variable + name.size(), "=");
    Found found;
    find_in_urls(value, found);
    // Such as PWD, and the path of a key's file.
    if (gives_secret(name, value) && !value.starts_with('/')) found.push_back(value);
    learn(found);
  }
  std::string_view before;
  for (const std::string& word : command) {
    const Found found = secrets_in_word(word, std::exchange(before, word));
    learn(found);
    command_.push_back(masked(word, found));
  }
  std::ranges::sort(known_, std::greater(), &std::string::size);
  for (std::string& word : command_) word = known_hidden_in(word);
}

std::string Secrets::known_hidden_in(std::string text) const {
  for (const std::string& secret : known_) {
    for (size_t at = text.find(secret); at != std::string::npos;
         at = text.find(secret, at + kStandIn.size()))
      text.replace(at, secret.size(), kStandIn);
  }
  return text;
}

std::string Secrets::hidden_in(std::string_view text) const {
  const std::string rest = known_hidden_in(std::string(text));
  return masked(rest, secrets_in(rest));
}

}  // namespace ridgeline
