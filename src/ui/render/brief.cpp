#include "ui/render/brief.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <vector>

#include "base/io/json_cursor.h"
#include "base/io/json_writer.h"
#include "base/lists.h"
#include "base/text.h"
#include "report/results/common_fields.h"

namespace ridgeline {
namespace {

/// The fields that answer a command's question, in any result. They are the last to go.
constexpr auto kAnswerFields = std::to_array<std::string_view>(
    {"results",  "hang",       "out_of_memory", "simulation",    "auto",         "patch",
     "step",     "verdict",    "speed",         "lines_not_run", "native_files", "speedup_range",
     "apply",    "stragglers", "before",        "after",         "cases",        "gpus",
     "variants", "serving",    "warnings",      "fixes",         "diagnoses",    "applied",
     "declined", "causes"});

struct Terseness {
  size_t rows;
  size_t letters;
  size_t depth;  // below which lists of objects go
};
constexpr std::array kTersenesses{Terseness{SIZE_MAX, 2000, 9}, Terseness{8, 2000, 3},
                                  Terseness{3, 2000, 3},        Terseness{2, 600, 2},
                                  Terseness{1, 400, 2},         Terseness{1, 120, 1}};
constexpr size_t kMinListedValues = 8;

struct JsonNode {
  char kind = 0;  // its first character
  std::string key;
  std::string text;
  std::vector<JsonNode> parts;

  bool is_container() const { return kind == '{' || kind == '['; }
  bool is_empty() const { return kind == 'n' || (kind == '[' && parts.empty()); }
  /// The best row of a sweep, which may come anywhere in it.
  bool is_chosen() const {
    return any_in(parts,
                  [](const JsonNode& one) { return one.key == "chosen" && one.kind == 't'; });
  }
  bool is_table() const { return kind == '[' && !parts.empty() && parts[0].is_container(); }
};

JsonNode parse_node(JsonCursor& json) {
  JsonNode node{json.peek()};
  if (node.kind == '{') {
    json.members(
        [&](std::string_view key) { node.parts.emplace_back(parse_node(json)).key = key; });
  } else if (node.kind == '[') {
    json.items([&] { node.parts.push_back(parse_node(json)); });
  } else {
    node.text = node.kind == '"' ? unescape(json.value()).text : json.value();
  }
  return node;
}

size_t kept_items(const JsonNode& list, const Terseness& terseness) {
  return std::min(list.parts.size(),
                  list.is_table() ? terseness.rows : std::max(terseness.rows, kMinListedValues));
}

std::string shortened(const JsonNode& node, const Terseness& terseness, size_t depth) {
  if (node.kind == '"') {
    const bool is_long = node.text.size() > terseness.letters;
    return json_quoted(is_long ? node.text.substr(0, terseness.letters) + "..." : node.text);
  }
  if (!node.is_container()) {
    if (!contains(node.text, ".")) return node.text;
    const double number = std::stod(node.text);
    return std::abs(number) < 1e3 ? fmt::format("{:.4g}", number) : fmt::format("{:.0f}", number);
  }
  std::vector<std::string> parts;
  if (node.kind == '[') {
    for (size_t i = 0; i < node.parts.size(); ++i) {
      if (i < kept_items(node, terseness) || node.parts[i].is_chosen())
        parts.push_back(shortened(node.parts[i], terseness, depth + 1));
    }
    return "[" + join(parts, ",") + "]";
  }
  for (const JsonNode& member : node.parts) {
    if (!member.is_empty() && !(member.is_table() && depth >= terseness.depth))
      parts.push_back('"' + member.key + "\":" + shortened(member, terseness, depth + 1));
  }
  return "{" + join(parts, ",") + "}";
}

/// With the first `count` of its members.
std::string shortened_result(const std::vector<const JsonNode*>& members, size_t count,
                             const Terseness& terseness) {
  std::vector<std::string> parts;
  std::vector<std::string> omitted;
  for (const JsonNode* member : members) {
    if (parts.size() == count) {
      omitted.push_back('"' + member->key + '"');
      continue;
    }
    parts.push_back('"' + member->key + "\":" + shortened(*member, terseness, 1));
    if (const size_t kept = kept_items(*member, terseness);
        member->kind == '[' && kept < member->parts.size())
      omitted.push_back(fmt::format("\"{}[{}:]\"", member->key, kept));
  }
  parts.push_back("\"omitted\":[" + join(omitted, ",") + "]");
  return "{" + join(parts, ",") + "}";
}

std::string brief_result(const JsonNode& result, size_t max_bytes) {
  // Plain values cost little. After them come the answer's fields, and then the rest from the
  // shortest.
  const auto rank = [](const JsonNode* member) {
    if (!member->is_container()) return std::ptrdiff_t{0};
    return std::ranges::find(kAnswerFields, member->key) - kAnswerFields.begin();
  };
  std::vector<const JsonNode*> members;
  for (const JsonNode& member : result.parts) {
    if (!member.is_empty()) members.push_back(&member);
  }
  std::ranges::stable_sort(members, {}, [&](const JsonNode* member) {
    return std::pair(rank(member),
                     member->is_container() ? shortened(*member, kTersenesses[2], 1).size() : 0);
  });
  const auto answers = static_cast<size_t>(std::ranges::count_if(
      members, [&](const JsonNode* member) { return rank(member) < std::ssize(kAnswerFields); }));
  const bool has_known_answer = answers > 0 && members[answers - 1]->is_container();
  for (const Terseness& terseness : kTersenesses) {
    const bool is_last = &terseness == &kTersenesses.back();
    const bool may_drop = has_known_answer && terseness.rows <= 3;
    const size_t fewest = is_last ? 0 : may_drop ? answers : members.size();
    for (size_t count = members.size() + 1; count-- > fewest;) {
      std::string text = shortened_result(members, count, terseness);
      if (text.size() <= max_bytes) return text;
    }
  }
  return "{}";
}

}  // namespace

std::string brief_json(std::string_view json) {
  const std::string padded = std::string(json) + std::string(scan::kPadding, '\0');
  JsonCursor cursor({padded.data(), json.size()});
  const JsonNode root = parse_node(cursor);
  if (root.kind != '[') return brief_result(root, kMaxBriefBytes - 1) + "\n";
  // One result for each GPU, the best first.
  constexpr size_t kMaxResults = 4;
  const size_t count = std::min(root.parts.size(), kMaxResults);
  std::vector<std::string> results;
  for (size_t i = 0; i < count; ++i)
    results.push_back(brief_result(root.parts[i], (kMaxBriefBytes - 2) / count - 1));
  return "[" + join(results, ",") + "]\n";
}

std::string error_json(std::string_view message) {
  constexpr size_t kMaxLetters = 600;  // each may take six bytes
  JsonWriter json(0);
  json.object([&] {
    json.field("schema", kSchema);
    json.field("error", message.substr(0, json_quoted(message).size() < 6 * kMaxLetters
                                              ? std::string_view::npos
                                              : kMaxLetters));
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
