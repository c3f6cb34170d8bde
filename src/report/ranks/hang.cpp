#include "report/ranks/hang.h"

#include <fmt/core.h>

#include <array>
#include <tuple>

#include "base/lists.h"
#include "base/units.h"
#include "decode/timeline/python_stack.h"
#include "report/results/rank_lists.h"

namespace ridgeline {
namespace {

struct HangCause {
  std::string_view id;
  std::string_view state;
  std::string_view how;
};

// By `RankState::Condition`.
constexpr std::array<HangCause, 10> kAbsences{{
    {"absent", "it stopped issuing collectives",
     "Its host is blocked, or an error on its GPU has stopped it. Read its log, look for an Xid in "
     "its machine's dmesg, and if it still runs, try `ridgeline attach`."},
    {"asleep", "it is asleep",
     "Find what it waits for there, such as a lock, a file, a socket or a loader's worker."},
    {"busy", "it is busy, and takes no step",
     "Look there for an endless loop, or a wait for a kernel that never ends."},
    {"holds-gil", "it holds the GIL", "Look there for a call into C that does not return."},
    {"stopped", "it is stopped",
     "A signal or a debugger has stopped it. `kill -CONT` lets it go on."},
    {"dead", "a collective has failed on it", "Read its log."},
    {"failed", "it has raised an exception", "Its log has the exception."},
    {"left", "it has left the job",
     "It probably had fewer batches than the rest. Give every rank the same number, or use "
     "DistributedDataParallel's `join`."},
    {"dead", "it has died",
     "A signal or a crash ended it. Look in its machine's dmesg for the out-of-memory killer."},
    {"unreachable", "its node has stopped writing",
     "Check that its machine is up, and can reach the shared folder."},
}};

// By `RankFault`, from the second on.
constexpr std::array<HangCause, 4> kFaults{{
    {"unseen", "it wrote nothing",
     "A rank that writes nothing has died, or has lost its GPU or its machine. Read its log, and "
     "look for an Xid in its machine's dmesg. If its file was only left out, add it."},
    {"mismatch", "it has issued",
     "Every member of a group must issue the same collectives in the same order. Look for a branch "
     "that depends on the rank or on its data."},
    {"deadlock", "it waits instead in",
     "These ranks wait for each other. Look for a rank with fewer batches, or for a collective "
     "under a branch that depends on the rank or on its data."},
    {"stuck", "it does not finish",
     "Every member has issued it, so a GPU or a link has most likely failed. Look for an Xid in "
     "dmesg, and at the network's error counters."},
}};

constexpr HangCause kNeverArrived{
    "unseen", "it has not arrived",
    "No process has begun as that rank. Check that each node was started and has not crashed, and "
    "that RANK and WORLD_SIZE are right on all of them."};
constexpr HangCause kCannotMeet{
    "stuck", "it does not finish",
    "Every rank has arrived, but they do not find each other. Check MASTER_ADDR and MASTER_PORT on "
    "each node, any firewall, and NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME."};

std::string describe_call(const IssuedCall& call, const RankState* issuer) {
  std::string text = call.op;
  if (call.peer) return fmt::format("{} with {}", text, *call.peer);
  if (call.group.empty()) return text;
  std::string group = "group " + call.group;
  for (const ProcessGroup& own :
       issuer == nullptr ? std::span<const ProcessGroup>() : std::span(issuer->groups)) {
    if (own.name == call.group && !own.description.empty() && own.description != "undefined")
      group = own.is_default() ? "the default group" : own.description;
  }
  return fmt::format("{} #{} of {}", text, call.number, group);
}

class HangWriter {
 public:
  HangWriter(std::span<const RankState> states, const HangBlame& blame) : blame_(blame) {
    for (const RankState& state : states) states_[state.rank] = &state;
  }

  Hang write() && {
    for (const auto& [rank, culprit] : blame_.culprits) {
      hang_.ranks.push_back(rank);
      add_stack(rank, true, state_of_culprit(rank));
    }
    for (const auto& [rank, call] : blame_.held_at) {
      if (blame_.culprits.contains(rank)) continue;
      hang_.waiting_ranks.push_back(rank);
      add_stack(rank, false,
                call.peer ? "in a " + call.op : "in " + describe_call(call, state(rank)));
    }
    std::ranges::stable_sort(hang_.stacks, std::greater(), [](const RankStack& stack) {
      return std::pair(stack.is_culprit, stack.is_culprit ? 0 : stack.ranks.size());
    });
    const int first = hang_.ranks[0];
    hang_.cause = cause_of(first).id;
    hang_.how = cause_of(first).how;
    hang_.collective = commonest_wait();
    hang_.evidence = summary();
    return std::move(hang_);
  }

 private:
  const RankState* state(int rank) const {
    const auto found = states_.find(rank);
    return found == states_.end() ? nullptr : found->second;
  }

  const HangCause& cause_of(int rank) const {
    const auto& [fault, awaited] = blame_.culprits.at(rank);
    if (awaited.op == kJoiningCall && fault == RankFault::kUnseen) return kNeverArrived;
    if (awaited.op == kJoiningCall && fault == RankFault::kStuck) return kCannotMeet;
    return fault == RankFault::kAbsent ? kAbsences[static_cast<size_t>(state(rank)->condition)]
                                       : kFaults[static_cast<size_t>(fault) - 1];
  }

  std::string state_of_culprit(int rank) const {
    std::string text(cause_of(rank).state);
    const RankState* own = state(rank);
    if (own == nullptr) return text;
    if (blame_.culprits.at(rank).fault != RankFault::kAbsent) {
      const IssuedCall& call = blame_.held_at.at(rank);
      text += " " + describe_call(call, own);
      if (!call.shapes.empty()) text += ", on " + call.shapes;
    }
    using enum RankState::Condition;
    const bool has_old_count = own->condition == kHoldsGil || own->condition == kStopped ||
                               own->condition == kDead || own->condition == kUnreachable;
    if (own->steps > 0 && !has_old_count)
      text += fmt::format(", after {}", format_count(double(own->steps), "step"));
    if (own->pid > 0) text += fmt::format(" (process {} on {})", own->pid, own->host);
    return own->has_old_frames && !own->frames.empty() ? text + ". It was last seen here" : text;
  }

  void add_stack(int rank, bool is_culprit, const std::string& text) {
    const RankState* own = state(rank);
    const std::vector<std::string> frames =
        own == nullptr ? std::vector<std::string>() : own->frames;
    const auto [known, is_new] =
        places_.try_emplace({is_culprit, text, frames}, hang_.stacks.size());
    if (is_new) hang_.stacks.push_back({{}, is_culprit, text, place_in(frames), frames});
    hang_.stacks[known->second].ranks.push_back(rank);
    if (own == nullptr || own->condition == RankState::Condition::kDumped) return;
    hang_.seconds = std::min(hang_.seconds.value_or(own->still_s), own->still_s);
  }

  /// Of the calls that lack a culprit, that at which most ranks are held.
  std::string commonest_wait() const {
    std::map<std::pair<std::string, std::string>, size_t> counts;
    for (const auto& [rank, call] : blame_.held_at) ++counts[{call.group, call.op}];
    const auto held = [&](const auto& culprit) {
      return counts[{culprit.second.awaited.group, culprit.second.awaited.op}];
    };
    const auto& [rank, culprit] = *std::ranges::max_element(blame_.culprits, {}, held);
    const auto waiter = std::ranges::find_if(blame_.held_at, [&](const auto& entry) {
      return entry.second.group == culprit.awaited.group;
    });
    return describe_call(culprit.awaited,
                         state(waiter == blame_.held_at.end() ? rank : waiter->first));
  }

  std::string summary() const {
    const size_t waiting = hang_.waiting_ranks.size();
    const bool is_one = hang_.ranks.size() == 1;
    const RankStack& first = hang_.stacks[0];
    std::string text = hang_.seconds.value_or(0) >= 1
                           ? fmt::format("A hang of {:.0f} s: ", *hang_.seconds)
                           : "A hang: ";
    text += fmt::format("{} {} {} to blame{}.", is_one ? "rank" : "ranks", list_ranks(hang_.ranks),
                        is_one ? "is" : "are", first.place.empty() ? "" : ", at " + first.place);
    if (waiting == 0) return text;
    return fmt::format("{} {} {} waiting in or behind {}.", text,
                       format_count(double(waiting), "other rank"), waiting == 1 ? "is" : "are",
                       hang_.collective);
  }

  const HangBlame& blame_;
  std::map<int, const RankState*> states_;
  std::map<std::tuple<bool, std::string, std::vector<std::string>>, size_t> places_;
  Hang hang_;
};

}  // namespace

HangBlame blame_for_standstill(std::span<const RankState> states) {
  using enum RankState::Condition;
  HangBlame blame = assign_blame(states);
  if (blame.held_at.empty()) {
    for (const RankState& state : states) {
      if (state.trains && (state.condition == kAsleep || state.condition == kHoldsGil))
        blame.culprits[state.rank];
    }
    return blame;
  }
  // Once one rank has gone, its launcher soon ends the rest.
  std::map<int, int64_t> ended_ns;
  for (const RankState& state : states) {
    if (state.has_ended() && blame.culprits.contains(state.rank) &&
        !blame.held_at.contains(state.rank))
      ended_ns[state.rank] = state.ended_ns;
  }
  if (ended_ns.empty() || !any_in(states, [](auto& state) { return state.condition == kCutOff; }))
    return blame;
  const int64_t first_ns =
      std::ranges::min_element(ended_ns, {}, [](auto& entry) { return entry.second; })->second;
  std::erase_if(blame.culprits, [&](const auto& culprit) {
    return !ended_ns.contains(culprit.first) || ended_ns.at(culprit.first) > first_ns;
  });
  return blame;
}

std::optional<Hang> describe_hang(std::span<const RankState> states, const HangBlame& blame) {
  if (blame.culprits.empty()) return std::nullopt;
  return HangWriter(states, blame).write();
}

}  // namespace ridgeline
