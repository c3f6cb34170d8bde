// Reads what PyTorch's flight recorder dumps, as a pickle or as JSON: one rank's last collectives.

#include <fmt/core.h>

#include <map>
#include <set>

#include "decode/json_file.h"
#include "decode/ranks/rank_files.h"
#include "decode/snapshot/pickle.h"
#include "ridgeline/error.h"

namespace ridgeline::readers::flight_recorder {
namespace {

struct PickleValues {
  using Value = Pickle::Id;
  const Pickle& pickle;

  template <typename Visit>
  void members(Value value, Visit visit) const {
    const std::span<const Value> parts = pickle.members(value);
    for (size_t i = 0; i + 1 < parts.size(); i += 2) visit(pickle.text(parts[i]), parts[i + 1]);
  }
  template <typename Visit>
  void items(Value value, Visit visit) const {
    for (const Value item : pickle.items(value)) visit(item);
  }
  std::string text(Value value) const {
    std::string copy(pickle.text(value));
    repair_utf8(copy);
    return copy;
  }
  int64_t number(Value value) const { return pickle.number(value); }
};

struct JsonValues {
  using Value = std::string_view;

  template <typename Visit>
  void members(Value value, Visit visit) const {
    for_each_member(value, visit);
  }
  template <typename Visit>
  void items(Value value, Visit visit) const {
    for_each_item(value, visit);
  }
  static std::string text(Value value) { return unescape(value).text; }
  static int64_t number(Value value) {
    return value == "true" ? 1 : parse_scaled(value).value_or(0);
  }
};

struct Entry {
  std::string group;
  std::string description;
  std::string name;  // as "nccl:send 0->1"
  std::string shapes;
  std::string state;
  int64_t local_id = -1;  // of the group, on this rank
  int64_t collective = 0;
  int64_t p2p = 0;
  bool is_p2p = false;
  bool is_retired = false;

  bool is_gloo() const { return name.starts_with("gloo:"); }
  /// Gloo never marks one completed. NCCL also retires those that timed out.
  bool is_completed() const { return state == "completed" || (is_gloo() && is_retired); }
  int64_t number() const { return is_p2p ? p2p : collective; }
  std::string op() const {
    const std::string_view word = split(name, ' ')[0];
    return std::string(without_prefix(word.substr(word.find(':') + 1), "_"));
  }
};

struct Status {
  int64_t enqueued = -1;
  int64_t completed = -1;
};

struct Dump {
  std::map<std::string, ProcessGroup> groups;
  std::map<int64_t, Status> statuses;  // by local id
  std::vector<Entry> entries;
};

std::vector<int> ranks_in(std::string_view text) {
  std::vector<int> ranks;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_digit(text[at])) continue;
    int rank = 0;
    for (; at < text.size() && is_digit(text[at]); ++at)
      rank = std::min(kMaxRanks, 10 * rank + (text[at] - '0'));
    ranks.push_back(rank);
  }
  return ranks;
}

template <typename Values, typename Value>
Entry read_entry(const Values& values, Value root) {
  constexpr size_t kMaxShapeChars = 200;
  Entry entry;
  values.members(root, [&](std::string_view key, Value value) {
    if (key == "profiling_name") entry.name = values.text(value);
    if (key == "state") entry.state = values.text(value);
    if (key == "pg_id") entry.local_id = values.number(value);
    if (key == "collective_seq_id" || key == "seq_id") entry.collective = values.number(value);
    if (key == "p2p_seq_id") entry.p2p = values.number(value);
    if (key == "is_p2p") entry.is_p2p = values.number(value) != 0;
    if (key == "retired") entry.is_retired = values.number(value) != 0;
    if (key == "process_group") {
      values.items(value, [&, is_first = true](Value part) mutable {
        (std::exchange(is_first, false) ? entry.group : entry.description) = values.text(part);
      });
    }
    if (key != "input_sizes") return;
    values.items(value, [&](Value sizes) {
      if (entry.shapes.size() > kMaxShapeChars) return;
      std::vector<std::string> each;
      values.items(sizes, [&](Value size) { each.push_back(std::to_string(values.number(size))); });
      entry.shapes += "[" + join(each, ", ") + "]";
    });
  });
  if (entry.group.empty()) entry.group = std::to_string(entry.local_id);
  if (entry.name.empty()) entry.name = "collective";
  return entry;
}

/// With Python's frames alone, and the outermost first.
template <typename Values, typename Value>
std::vector<std::string> read_frames(const Values& values, Value entry) {
  std::vector<std::string> frames;
  values.members(entry, [&](std::string_view key, Value list) {
    if (key != "frames") return;
    values.items(list, [&](Value frame) {
      std::string file;
      std::string function;
      int64_t line = 0;
      values.members(frame, [&](std::string_view part, Value value) {
        if (part == "filename") file = values.text(value);
        if (part == "name") function = values.text(value);
        if (part == "line") line = values.number(value);
      });
      if (file.ends_with(".py") || file.starts_with('<'))
        frames.push_back(fmt::format("{}({}): {}", file, line, function));
    });
  });
  std::ranges::reverse(frames);
  return frames;
}

template <typename Values, typename Value>
void read_groups(const Values& values, Value config, Dump& dump) {
  values.members(config, [&](std::string_view name, Value members) {
    if (name.empty()) return;  // Gloo lists its groups before they have names
    ProcessGroup& group = dump.groups[std::string(name)];
    values.members(members, [&](std::string_view key, Value value) {
      if (key == "desc") group.description = values.text(value);
      if (key == "ranks") group.members = ranks_in(values.text(value));
    });
  });
}

template <typename Values, typename Value>
void read_statuses(const Values& values, Value statuses, Dump& dump) {
  values.members(statuses, [&](std::string_view id, Value members) {
    Status& status = dump.statuses[parse_scaled(id).value_or(-1)];
    values.members(members, [&](std::string_view key, Value value) {
      if (key == "last_enqueued_collective") status.enqueued = values.number(value);
      if (key == "last_completed_collective") status.completed = values.number(value);
    });
  });
}

/// A status has only the group's local id. Ids and numbered names both rise in the order that
/// groups were made, which pairs even those that no entry names.
std::map<std::string, Status> statuses_by_name(const Dump& dump) {
  std::map<int64_t, std::string> numbered;
  for (const auto& [name, group] : dump.groups) {
    if (std::ranges::all_of(name, is_digit)) numbered[parse_scaled(name).value_or(0)] = name;
  }
  std::map<std::string, int64_t> ids;
  if (numbered.size() == dump.groups.size() && numbered.size() == dump.statuses.size()) {
    auto status = dump.statuses.begin();
    for (const auto& [number, name] : numbered) ids[name] = (status++)->first;
  }
  if (any_in(dump.entries, [&](const Entry& entry) {
        return ids.contains(entry.group) && ids[entry.group] != entry.local_id;
      }))
    ids.clear();
  for (const Entry& entry : dump.entries) ids[entry.group] = entry.local_id;
  std::map<std::string, Status> statuses;
  for (const auto& [name, id] : ids) {
    if (dump.statuses.contains(id)) statuses[name] = dump.statuses.at(id);
  }
  return statuses;
}

/// The places of the entries that have not completed. The parts of a batch have no events of their
/// own and stay "scheduled" for ever, so the batch's entry, or the group's status, speaks for them.
std::vector<size_t> pending_entries(const Dump& dump, std::map<std::string, Status> statuses) {
  struct Seen {
    int64_t completed_collective = -1;
    std::set<int64_t> completed_p2p;
    std::set<bool> kinds;
  };
  std::map<std::string, Seen> seen;
  for (const Entry& entry : dump.entries) {
    Seen& group = seen[entry.group];
    group.kinds.insert(entry.is_p2p);
    if (!entry.is_completed() || entry.is_gloo()) continue;
    if (entry.is_p2p) {
      group.completed_p2p.insert(entry.p2p);
    } else {
      group.completed_collective = std::max(group.completed_collective, entry.collective);
    }
  }
  std::vector<size_t> pending;
  for (size_t place = 0; place < dump.entries.size(); ++place) {
    const Entry& entry = dump.entries[place];
    const Seen& group = seen[entry.group];
    const Status& status = statuses[entry.group];
    // A status counts both kinds of call in one field, each by its own numbers.
    const bool is_past_status = !entry.is_gloo() && !entry.is_retired && status.completed >= 0 &&
                                (status.completed == status.enqueued ||
                                 (group.kinds.size() == 1 && entry.number() <= status.completed &&
                                  status.completed < status.enqueued));
    const bool is_overtaken = entry.is_p2p ? group.completed_p2p.contains(entry.p2p)
                                           : entry.collective <= group.completed_collective;
    const bool is_batch_of_p2p = entry.is_p2p && entry.op() == "coalesced";
    if (!entry.is_completed() && !is_past_status && !is_overtaken && !is_batch_of_p2p)
      pending.push_back(place);
  }
  return pending;
}

/// "send 0->1" and "recv 0<-1" both give the own place in the group, and then the peer's.
std::optional<int> peer_of(const Entry& entry, const ProcessGroup& group) {
  const std::vector<int> places = ranks_in(entry.name);
  if (!contains_any(entry.name, {"->", "<-"}) || places.size() != 2) return std::nullopt;
  const auto place = static_cast<size_t>(places[1]);
  return place < group.members.size() ? group.members[place] : places[1];
}

int rank_in_name(const std::string& path) {
  const std::string name = lower_case(file_name(path));
  const size_t word = name.rfind("rank");
  const std::vector<int> after = ranks_in(word == std::string::npos ? "" : name.substr(word));
  const std::vector<int> all = ranks_in(name);
  if (all.empty() || (after.empty() ? all.back() : after.front()) >= kMaxRanks)
    throw Error(
        "it is a flight-recorder dump, whose rank only its name can tell. End the name with the "
        "rank, as in trace_3.");
  return after.empty() ? all.back() : after.front();
}

template <typename Values, typename Value>
RankState read_state(const Values& values, Value root) {
  Dump dump;
  std::vector<Value> sources;
  values.members(root, [&](std::string_view key, Value value) {
    if (key == "pg_config") read_groups(values, value, dump);
    if (key == "pg_status") read_statuses(values, value, dump);
    if (key == "entries") values.items(value, [&](Value entry) { sources.push_back(entry); });
  });
  std::map<std::string, int64_t> repeats;
  const auto likeness = [](const Entry& entry) { return entry.group + entry.name + entry.shapes; };
  for (const Value source : sources)
    ++repeats[likeness(dump.entries.emplace_back(read_entry(values, source)))];
  const std::map<std::string, Status> statuses = statuses_by_name(dump);
  for (const Entry& entry : dump.entries) {
    ProcessGroup& group = dump.groups[entry.group];
    if (group.description.empty()) group.description = entry.description;
    if (!entry.is_p2p) group.issued = entry.collective;
  }

  const auto call_of = [&](const Entry& entry) {
    return IssuedCall{entry.group,
                      entry.op(),
                      entry.shapes,
                      entry.number(),
                      peer_of(entry, dump.groups[entry.group]),
                      entry.state == "started",
                      repeats[likeness(entry)]};
  };
  RankState state;
  const std::vector<size_t> pending = pending_entries(dump, statuses);
  for (const size_t place : pending) state.pending.push_back(call_of(dump.entries[place]));
  // Gloo retires a collective that timed out just as one that completed.
  if (pending.empty() && !sources.empty() && dump.entries.back().is_gloo())
    state.doubtful.push_back(call_of(dump.entries.back()));
  if (!sources.empty())
    state.frames = read_frames(values, pending.empty() ? sources.back() : sources[pending[0]]);
  state.has_old_frames = pending.empty();
  for (auto& [name, group] : dump.groups) {
    group.name = name;
    repair_utf8(group.name);
    if (!group.issued && statuses.contains(name)) group.issued = statuses.at(name).enqueued;
    std::erase(group.members, kMaxRanks);
    for (const int member : group.members)
      state.world_size = std::max(state.world_size, member + 1);
    if (group.is_default()) group.members = {};
    state.groups.push_back(std::move(group));
  }
  return state;
}

bool is_pickle(std::string_view head) { return head.starts_with('\x80'); }

bool recognises(const ReaderInput& input) {
  if (!contains_any(input.head, {"pg_status", "pg_config", "profiling_name"})) return false;
  if (is_pickle(input.head)) return true;
  const std::vector<std::string_view> parts = split(input.head.substr(0, 64), '"');
  return parts.size() > 2 && trimmed(parts[0]) == "{" && !contains(input.head, "\"traceEvents\"") &&
         is_one_of(parts[1], {"version", "entries", "pg_config", "pg_status", "comm_lib_version",
                              "nccl_comm_state", "nccl_version"});
}

std::optional<Timeline> read(const ReaderInput& input) {
  const int rank = rank_in_name(input.path);
  RankState state;
  if (is_pickle(input.head)) {
    const size_t limit_bytes = memory_limit_bytes(input.settings);
    const std::string bytes = read_rest(input, limit_bytes);
    const Pickle pickle(bytes, limit_bytes);
    state = read_state(PickleValues{pickle}, pickle.root());
  } else {
    state = parse_flight_recorder(JsonFile(input).cursor().rest());
  }
  state.rank = rank;
  return timeline_of({.states = {std::move(state)}, .is_hang = true});
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::flight_recorder

ridgeline::RankState ridgeline::parse_flight_recorder(std::string_view text) {
  using namespace readers::flight_recorder;
  JsonCursor json(text);
  const std::string_view root = json.value();
  if (!json.good())
    throw Error("it is a flight-recorder dump that is cut short or damaged. Copy it again.");
  return read_state(JsonValues{}, root);
}
