#include "report/ranks/blame.h"

#include <functional>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "base/lists.h"
#include "base/text.h"
#include "decode/timeline/python_stack.h"

namespace ridgeline {
namespace {

using Condition = RankState::Condition;
using Ranks = std::vector<int>;

/// Those that share the commonest key, and the rest. Of keys that tie, the greatest counts as
/// usual.
template <typename Key>
std::pair<Ranks, Ranks> usual_and_odd(const Ranks& ranks, Key key_of) {
  std::map<decltype(key_of(0)), size_t> counts;
  for (const int rank : ranks) ++counts[key_of(rank)];
  const auto usual = std::max_element(counts.rbegin(), counts.rend(),
                                      [](auto& a, auto& b) { return a.second < b.second; });
  std::pair<Ranks, Ranks> parts;
  for (const int rank : ranks)
    (key_of(rank) == usual->first ? parts.first : parts.second).push_back(rank);
  return parts;
}

/// What every member must agree on. The inputs of the other collectives may differ.
std::string signature_of(const IssuedCall& call) {
  const bool is_even = contains_any(call.op, {"all_reduce", "allreduce", "broadcast", "_base"}) &&
                       !contains_any(call.op, {"alltoall", "all_to_all"});
  return is_even ? call.op + call.shapes : call.op;
}

class WaitGraph {
 public:
  explicit WaitGraph(std::span<const RankState> states) {
    int world_size = 0;
    for (const RankState& state : states)
      world_size = std::max({world_size, state.world_size, state.rank + 1});
    everyone_.resize(static_cast<size_t>(world_size));
    std::iota(everyone_.begin(), everyone_.end(), 0);
    for (const RankState& state : states) add(state);
    lacks_many_ = 4 * (everyone_.size() - states.size()) > std::max<size_t>(everyone_.size(), 4);
    for (auto& [rank, node] : ranks_) settle_doubts(node);
    for (const auto& [rank, node] : ranks_) {
      if (!node.calls.empty()) hold(rank, node);
    }
  }

  HangBlame blame() && {
    for (auto& [key, wait] : waits_) examine(wait);
    blame_absences_from_later_calls();
    blame_hosts_that_stopped_short();
    blame_circles();
    if (blame_.culprits.empty()) blame_.culprits = std::move(suspects_);
    return std::move(blame_);
  }

 private:
  struct Group {
    Ranks members;
    std::string description;
  };
  struct Node {
    const RankState* state = nullptr;
    std::map<std::string, std::pair<const Group*, const ProcessGroup*>> groups;  // by name
    std::span<const IssuedCall> calls;                                           // pending
  };
  /// One call, with the ranks that are held at it.
  struct Wait {
    const Group* group = nullptr;  // null if it is unknown
    const IssuedCall* call = nullptr;
    Ranks held;
    Ranks awaited;
  };

  void add(const RankState& state) {
    Node& node = ranks_[state.rank] = {&state};
    // What such a rank last said is out of date, and it will do no more whoever arrives.
    const bool is_silenced =
        state.condition == Condition::kStopped || state.condition == Condition::kUnreachable ||
        state.condition == Condition::kFailed || state.condition == Condition::kLeft;
    if (!is_silenced) node.calls = state.pending;
    for (const ProcessGroup& own : state.groups) {
      // The groups of one split may share a name.
      Group& group = groups_[{own.name, own.members.empty() ? -1 : own.members[0]}];
      group.description = own.description;
      if (own.members.empty() && !own.is_default()) {
        group.members.push_back(state.rank);
      } else if (group.members.empty()) {
        group.members = own.members.empty() ? everyone_ : own.members;
      }
      node.groups[own.name] = {&group, &own};
    }
  }

  static const Group* group_of(const Node& node, const IssuedCall& call) {
    const auto found = node.groups.find(call.group);
    return found == node.groups.end() ? nullptr : found->second.first;
  }

  const Node* node_of(int rank) const {
    const auto found = ranks_.find(rank);
    return found == ranks_.end() ? nullptr : &found->second;
  }

  static std::optional<int64_t> issued_by(const Node& node, const std::string& group) {
    const auto found = node.groups.find(group);
    return found == node.groups.end() ? std::nullopt : found->second.second->issued;
  }

  /// A call cannot have completed if a member never issued it, or issued another in its place.
  void settle_doubts(Node& node) {
    for (const IssuedCall& call : node.state->doubtful) {
      const Group* group = group_of(node, call);
      if (node.calls.empty() && call.group.empty()) node.calls = {&call, 1};
      if (!node.calls.empty() || group == nullptr) continue;
      const auto [known, is_new] = is_unfinished_.try_emplace({group, call.number});
      const auto differs = [&](const IssuedCall& other) {
        return other.group == call.group && other.number == call.number &&
               node.state->condition == Condition::kDumped &&
               signature_of(other) != signature_of(call);
      };
      if (is_new) {
        known->second = any_in(group->members, [&](int member) {
          const Node* other = node_of(member);
          if (other == nullptr) return !lacks_many_;
          return issued_by(*other, call.group).value_or(0) < call.number ||
                 any_in(other->state->doubtful, differs);
        });
      }
      if (known->second) node.calls = {&call, 1};
    }
  }

  void hold(int rank, const Node& node) {
    const IssuedCall& first = blame_.held_at[rank] = node.calls[0];
    const Group* group = group_of(node, first);
    // A send or a receive is a wait of its own, and may be one of a batch.
    Wait& wait =
        waits_[{first.peer ? rank : -1, group == nullptr ? SIZE_MAX : group->members.size(),
                group == nullptr ? first.op : first.group, group == nullptr ? 0 : group->members[0],
                first.number}];
    wait.group = group;
    wait.call = &first;
    wait.held.push_back(rank);
    wait_of_[rank] = &wait;
    for (const IssuedCall& call : node.calls) {
      if (first.peer && call.peer && call.group == first.group && call.number == first.number)
        wait.awaited.push_back(*call.peer);
    }
  }

  bool is_idle(int rank) const { return !blame_.held_at.contains(rank); }

  /// Whether the rank has issued the collective and is done with it.
  bool is_past(int rank, const IssuedCall& call) const {
    // The count in a dump's status may be one of sends, and then it is far off.
    constexpr int64_t kMaxLead = 16;
    const Node* node = node_of(rank);
    if (node == nullptr) return false;
    // NCCL can let a rank go on before the others have come.
    if (call.op == kJoiningCall) return !node->groups.empty() && !node->state->has_ended();
    for (const IssuedCall& own : node->calls) {
      if (own.group == call.group && !own.peer) return own.number > call.number;
    }
    const std::optional<int64_t> issued = issued_by(*node, call.group);
    return issued && *issued >= call.number && *issued - kMaxLead <= call.number;
  }

  void accuse(int rank, RankFault fault, const IssuedCall& awaited) {
    blame_.culprits.try_emplace(rank, HangBlame::Culprit{fault, awaited});
  }

  void accuse_of_absence(int rank, const IssuedCall& awaited) {
    if (node_of(rank) != nullptr) return accuse(rank, RankFault::kAbsent, awaited);
    // Where many are missing, they were more likely not given than unable to write.
    (lacks_many_ ? suspects_ : blame_.culprits)
        .try_emplace(rank, HangBlame::Culprit{RankFault::kUnseen, awaited});
  }

  void examine(Wait& wait) {
    const IssuedCall& call = *wait.call;
    if (!call.peer) {
      for (const int member : wait.group == nullptr ? everyone_ : wait.group->members) {
        if ((is_idle(member) || wait_of_.at(member) != &wait) &&
            ((wait.group == nullptr && call.op != kJoiningCall) || !is_past(member, call)))
          wait.awaited.push_back(member);
      }
    }
    // With no group to go by, it can wait for those that wait only if nothing else explains it.
    const auto is_idle_rank = [&](int rank) { return is_idle(rank); };
    if (wait.group == nullptr && any_in(wait.awaited, is_idle_rank))
      std::erase_if(wait.awaited, std::not_fn(is_idle_rank));
    for (const int rank : wait.awaited) {
      if (is_idle(rank)) accuse_of_absence(rank, call);
    }
    if (!blame_mismatch(wait) && wait.awaited.empty()) blame_stuck(wait);
  }

  /// Of calls that are equally common now, the usual one is that which was issued more before.
  template <typename Key>
  std::pair<Ranks, Ranks> usual_and_odd_calls(const Ranks& ranks, Key key_of) const {
    std::map<std::string, int64_t> repeats;
    for (const int rank : ranks) {
      int64_t& most = repeats[key_of(rank)];
      most = std::max(most, blame_.held_at.at(rank).repeats);
    }
    return usual_and_odd(ranks,
                         [&](int rank) { return std::pair(repeats[key_of(rank)], key_of(rank)); });
  }

  /// The odd ones, or all if neither their numbers nor their history sets them apart.
  void accuse_odd(const std::pair<Ranks, Ranks>& parts, RankFault fault) {
    const auto& [usual, odd] = parts;
    const IssuedCall& awaited = blame_.held_at.at(usual[0]);
    for (const int rank : odd) accuse(rank, fault, awaited);
    const IssuedCall& other = blame_.held_at.at(odd.empty() ? usual[0] : odd[0]);
    if (!odd.empty() && (usual.size() > odd.size() || awaited.repeats > other.repeats)) return;
    for (const int rank : usual) accuse(rank, fault, other);
  }

  bool blame_mismatch(const Wait& wait) {
    if (wait.group == nullptr) return false;
    const auto parts = usual_and_odd_calls(
        wait.held, [&](int rank) { return signature_of(blame_.held_at.at(rank)); });
    if (!parts.second.empty()) accuse_odd(parts, RankFault::kMismatch);
    return !parts.second.empty();
  }

  /// Nobody is missing, so a GPU or a link has failed. Its rank may stand out.
  void blame_stuck(const Wait& wait) {
    const auto [usual, odd] = usual_and_odd(wait.held, [&](int rank) {
      const Node& node = *node_of(rank);
      return std::tuple(node.state->condition != Condition::kDead, node.calls[0].has_started,
                        node.calls.size());
    });
    const bool has_started =
        any_in(wait.held, [&](int rank) { return blame_.held_at.at(rank).has_started; });
    for (const int rank : wait.held) {
      const Node& node = *node_of(rank);
      const Node& other = *node_of(usual[0]);
      const bool stands_out =
          wait.held.size() == 1 ||
          (has_started ? !node.calls[0].has_started : node.calls.size() < other.calls.size()) ||
          (node.state->condition == Condition::kDead && other.state->condition != Condition::kDead);
      if (stands_out && wait.group != nullptr) accuse(rank, RankFault::kStuck, *wait.call);
      suspects_.try_emplace(rank, HangBlame::Culprit{RankFault::kStuck, *wait.call});
    }
  }

  /// One culprit can hide another, since those who would wait for the second are held before that.
  void blame_absences_from_later_calls() {
    std::map<const Group*, const IssuedCall*> last_calls;
    for (const auto& [rank, node] : ranks_) {
      for (const IssuedCall& call : node.calls) {
        if (call.peer && is_idle(*call.peer)) accuse_of_absence(*call.peer, call);
        const Group* group = group_of(node, call);
        if (call.peer || group == nullptr) continue;
        const IssuedCall*& last = last_calls[group];
        if (last == nullptr || last->number < call.number) last = &call;
      }
    }
    for (const auto& [key, group] : groups_) {
      const auto last = last_calls.find(&group);
      if (last == last_calls.end()) continue;
      for (const int member : group.members) {
        if (is_idle(member) && !is_past(member, *last->second))
          accuse_of_absence(member, *last->second);
      }
    }
  }

  /// Hosts that run the same code run equally far ahead of a held GPU. One that has issued only the
  /// beginning of what all its fellows have was stopped by something else.
  void blame_hosts_that_stopped_short() {
    for (const auto& [key, group] : groups_) {
      Ranks held = group.members;
      std::erase_if(held, [&](int rank) { return is_idle(rank); });
      if (held.size() < 3) continue;
      const auto [usual, odd] =
          usual_and_odd(held, [&](int rank) { return node_of(rank)->calls.size(); });
      if (odd.size() != 1) continue;
      const std::span<const IssuedCall> own = node_of(odd[0])->calls;
      const auto goes_further = [&](int rank) {
        const std::span<const IssuedCall> calls = node_of(rank)->calls;
        return own.size() < calls.size() && std::ranges::equal(own, calls.first(own.size()), {},
                                                               &IssuedCall::op, &IssuedCall::op);
      };
      if (!std::ranges::all_of(usual, goes_further)) continue;
      for (const IssuedCall& call : node_of(usual[0])->calls.subspan(own.size())) {
        if (!call.peer && call.group == key.first) accuse(odd[0], RankFault::kAbsent, call);
      }
    }
  }

  /// The waits that lead to no culprit and to no call that is stuck.
  std::set<const Wait*> unexplained_waits() const {
    std::set<const Wait*> left;
    for (const auto& [key, wait] : waits_) left.insert(&wait);
    const auto is_explained = [&](int rank) {
      return is_idle(rank) || !left.contains(wait_of_.at(rank));
    };
    const auto is_culprit = [&](int rank) { return blame_.culprits.contains(rank); };
    for (size_t before = 0; std::exchange(before, left.size()) != left.size();) {
      for (const auto& [key, wait] : waits_) {
        if (left.contains(&wait) && (wait.awaited.empty() || any_in(wait.held, is_culprit) ||
                                     any_in(wait.awaited, is_explained)))
          left.erase(&wait);
      }
    }
    return left;
  }

  void blame_circles() {
    std::set<const Wait*> circles = unexplained_waits();
    for (size_t before = 0; std::exchange(before, circles.size()) != circles.size();) {
      std::set<const Wait*> awaited;
      for (const Wait* wait : circles) {
        for (const int rank : wait->awaited) awaited.insert(wait_of_.at(rank));
      }
      circles = std::move(awaited);
    }
    Ranks ranks;
    for (const auto& [rank, wait] : wait_of_) {
      if (!circles.contains(wait)) continue;
      const IssuedCall& call = *wait->call;
      const IssuedCall* answer = call.peer ? wait_of_.at(*call.peer)->call : nullptr;
      if (answer != nullptr && answer->peer == rank && answer->group == call.group &&
          answer->op != call.op) {
        suspects_.try_emplace(rank, HangBlame::Culprit{RankFault::kStuck, call});
      } else {
        ranks.push_back(rank);
      }
    }
    if (ranks.empty()) return;
    accuse_odd(usual_and_odd_calls(ranks,
                                   [&](int rank) {
                                     const IssuedCall& call = blame_.held_at.at(rank);
                                     return call.group + " " + call.op;
                                   }),
               RankFault::kDeadlock);
  }

  Ranks everyone_;
  bool lacks_many_ = false;
  std::map<int, Node> ranks_;
  std::map<std::pair<std::string, int>, Group> groups_;  // by name and first member
  std::map<std::pair<const Group*, int64_t>, bool> is_unfinished_;
  // The smallest group's collectives come first, as they tell best where a culprit stopped.
  std::map<std::tuple<int, size_t, std::string, int, int64_t>, Wait> waits_;
  std::map<int, const Wait*> wait_of_;
  HangBlame blame_;
  std::map<int, HangBlame::Culprit> suspects_;  // who are named only if nobody else is
};

}  // namespace

HangBlame assign_blame(std::span<const RankState> states) { return WaitGraph(states).blame(); }

}  // namespace ridgeline
