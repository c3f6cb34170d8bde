#include "decode/ranks/rank_files.h"

#include <array>
#include <charconv>

#include "base/io/json_writer.h"
#include "decode/json_file.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr int64_t kRankFileVersion = 1;
constexpr std::array<std::string_view, 10> kConditionNames{
    "dumped",  "asleep", "busy", "holds-gil", "stopped",
    "cut-off", "failed", "left", "dead",      "unreachable"};

template <typename T, typename Of>
concept Is = std::same_as<std::remove_const_t<T>, Of>;

// Each list serves both reading and writing.

template <typename Visit>
void stored_fields(Is<IssuedCall> auto& of, Visit field) {
  field("group", of.group);
  field("op", of.op);
  field("shapes", of.shapes);
  field("number", of.number);
  field("peer", of.peer);
  field("started", of.has_started);
  field("repeats", of.repeats);
}

template <typename Visit>
void stored_fields(Is<ProcessGroup> auto& of, Visit field) {
  field("name", of.name);
  field("description", of.description);
  field("members", of.members);
  field("issued", of.issued);
}

template <typename Visit>
void stored_fields(Is<RankState> auto& of, Visit field) {
  field("rank", of.rank);
  field("world_size", of.world_size);
  field("host", of.host);
  field("pid", of.pid);
  field("condition", of.condition);
  field("groups", of.groups);
  field("pending", of.pending);
  field("doubtful", of.doubtful);
  field("frames", of.frames);
  field("old_frames", of.has_old_frames);
  field("steps", of.steps);
  field("progress", of.progress);
  field("still_s", of.still_s);
  field("longest_step_s", of.longest_step_s);
  field("ended_ns", of.ended_ns);
  field("trains", of.trains);
  field("evaluates", of.evaluates);
  field("moving", of.is_moving);
  field("moves_data", of.moves_data);
  field("calls_sleep", of.calls_sleep);
}

template <typename Visit>
void stored_fields(Is<RankSteps> auto& of, Visit field) {
  field("rank", of.rank);
  field("world_size", of.world_size);
  field("host", of.host);
  field("stage", of.stage);
}

template <typename T>
void parse_into(std::string_view text, T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    value = unescape(text).text;
  } else if constexpr (std::is_same_v<T, bool>) {
    value = text == "true";
  } else if constexpr (std::is_same_v<T, int>) {  // each is a rank, a count of them or a process
    value = static_cast<int>(std::clamp<int64_t>(parse_scaled(text).value_or(0), 0, INT32_MAX));
  } else if constexpr (std::is_same_v<T, int64_t>) {
    value = parse_scaled(text).value_or(0);
  } else if constexpr (std::is_floating_point_v<T>) {
    value = static_cast<T>(std::max<int64_t>(0, parse_scaled(text, 4).value_or(0))) / 10'000;
  } else if constexpr (std::is_enum_v<T>) {
    const auto name = std::ranges::find(kConditionNames, text);
    value = static_cast<T>(name == kConditionNames.end() ? 0 : name - kConditionNames.begin());
  } else if constexpr (requires { value.has_value(); }) {
    if (text != "null") parse_into(text, value.emplace());
  } else if constexpr (requires { value.emplace_back(); }) {
    for_each_item(text, [&](std::string_view item) { parse_into(item, value.emplace_back()); });
  } else {
    for_each_member(text, [&](std::string_view key, std::string_view member) {
      stored_fields(value, [&](std::string_view name, auto& field) {
        if (name == key) parse_into(member, field);
      });
    });
  }
}

template <typename T>
void write_stored(JsonWriter& json, const T& value) {
  if constexpr (std::is_enum_v<T>) {
    json.value(kConditionNames[static_cast<size_t>(value)]);
  } else if constexpr (requires { stored_fields(value, [](auto&&...) {}); }) {
    json.object([&] {
      stored_fields(value, [&](std::string_view name, const auto& field) {
        write_stored(json.key(name), field);
      });
    });
  } else if constexpr (requires { stored_fields(value[0], [](auto&&...) {}); }) {
    json.array([&] {
      for (const auto& item : value) write_stored(json, item);
    });
  } else {
    json.value(value);
  }
}

void check_version(std::string_view object, std::string_view key) {
  const std::optional<int64_t> version = parse_scaled(member_of(object, {key}));
  if (!version) throw Error("it is cut short or damaged. Copy it again.");
  if (*version > kRankFileVersion)
    throw Error("a later release of ridgeline wrote it. Upgrade to read it.");
}

void check_rank(int rank, int world_size) {
  if (rank >= kMaxRanks || world_size > kMaxRanks)
    throw Error("it is damaged: no job has over a million ranks. Copy it again.");
}

bool begins_with_key(std::string_view head, std::string_view key) {
  const std::vector<std::string_view> parts = split(head.substr(0, 64), '"');
  return parts.size() > 2 && trimmed(parts[0]) == "{" && parts[1] == key;
}

/// "[120,61.2,49.8,0.4,0,0.1]". Nothing for the half line that a killed writer leaves.
std::optional<RankSteps::Step> parse_step(std::string_view line) {
  if (!line.starts_with('[') || !line.ends_with(']')) return std::nullopt;
  RankSteps::Step step;
  const char* end = line.data() + line.size() - 1;
  const char* at = std::from_chars(line.data() + 1, end, step.number).ptr;
  const auto take = [&](float& ms) {
    if (*at++ != ',') return false;
    while (*at == ' ') ++at;
    at = std::from_chars(at, end, ms).ptr;
    return ms >= 0 && ms < 1e12F;
  };
  bool is_whole = take(step.step_ms) && take(step.waiting_ms) && take(step.input_ms) &&
                  take(step.collector_ms) && take(step.preempted_ms);
  while (is_whole && at != end) is_whole = take(step.passes_ms.emplace_back());
  return is_whole ? std::optional(std::move(step)) : std::nullopt;
}

}  // namespace

RankState parse_rank_state(std::string_view object) {
  RankState state;
  parse_into(object, state);
  check_rank(state.rank, state.world_size);
  return state;
}

RankNotes parse_rank_states(std::string_view text) {
  const std::string_view root = JsonCursor(text).value();
  check_version(root, "ridgeline_ranks");
  RankNotes notes{.is_hang = member_of(root, {"hang"}) == "true"};
  for_each_item(member_of(root, {"ranks"}),
                [&](std::string_view rank) { notes.states.push_back(parse_rank_state(rank)); });
  return notes;
}

std::string rank_states_file(std::span<const RankState> states, bool is_hang) {
  JsonWriter json;
  json.object([&] {
    json.field("ridgeline_ranks", kRankFileVersion);
    json.field("hang", is_hang);
    write_stored(json.key("ranks"), states);
  });
  return std::move(json).finish();
}

Timeline timeline_of(RankNotes notes) {
  Timeline timeline;
  timeline.rank_notes = std::make_shared<RankNotes>(std::move(notes));
  return timeline;
}

std::string read_rest(const ReaderInput& input, size_t limit_bytes) {
  const bool is_small = input.source.peek(input.head.size() + 1).size() == input.head.size();
  return is_small ? std::string(input.head) : read_whole(input.source, limit_bytes);
}

namespace readers::rank_states {

const Reader kReader{
    [](const ReaderInput& input) { return begins_with_key(input.head, "ridgeline_ranks"); },
    [](const ReaderInput& input) -> std::optional<Timeline> {
      return timeline_of(parse_rank_states(JsonFile(input).cursor().rest()));
    }};

}  // namespace readers::rank_states

namespace readers::rank_steps {

const Reader kReader{
    [](const ReaderInput& input) { return begins_with_key(input.head, "ridgeline_steps"); },
    [](const ReaderInput& input) -> std::optional<Timeline> {
      const std::string text = read_rest(input, memory_limit_bytes(input.settings));
      const std::vector<std::string_view> lines = split(text, '\n');
      const std::string padded = std::string(trimmed(lines[0])) + std::string(scan::kPadding, '\0');
      const std::string_view heading(padded.data(), padded.size() - scan::kPadding);
      check_version(heading, "ridgeline_steps");
      RankSteps rank;
      parse_into(heading, rank);
      check_rank(std::max(rank.rank, rank.stage), rank.world_size);
      for (const std::string_view line : lines) {
        std::optional<RankSteps::Step> step = parse_step(line);
        if (step && (rank.steps.empty() || step->number > rank.steps.back().number))
          rank.steps.push_back(std::move(*step));
      }
      return timeline_of({.steps = std::move(rank)});
    }};

}  // namespace readers::rank_steps

}  // namespace ridgeline
