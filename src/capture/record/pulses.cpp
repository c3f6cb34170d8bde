#include "capture/record/pulses.h"

#include <unistd.h>

#include <filesystem>

#include "capture/record/py_spy.h"
#include "capture/record/spool.h"
#include "decode/json_file.h"
#include "decode/ranks/rank_files.h"
#include "decode/timeline/python_stack.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;
using enum RankState::Condition;

constexpr long kPidfdOpen = 434;  // on every processor; the headers of Linux 5.2 and older lack it
constexpr double kSilentS = 2.5;
constexpr double kActivityWindowS = 1.5;
constexpr double kBetweenSpiesS = 10;

double seconds_in(std::string_view text) {
  return static_cast<double>(parse_scaled(text, 6).value_or(0)) / 1e6;
}

std::vector<std::string> words_in(std::string_view list) {
  std::vector<std::string> words;
  for_each_item(list, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

bool has_word(const std::vector<std::string>& words, std::string_view word) {
  return std::ranges::count(words, word) > 0;
}

}  // namespace

Pulse read_pulse(const std::string& stem) {
  const std::string text = read_padded(stem + ".pulse");
  Pulse pulse{parse_rank_state(without_padding(text))};
  for_each_member(without_padding(text), [&](std::string_view key, std::string_view value) {
    if (key == "is_expected") pulse.is_expected = value == "true";
    if (key == "beat") pulse.beat = parse_scaled(value).value_or(0);
    if (key == "thread") pulse.thread = parse_scaled(value).value_or(0);
    if (key == "pid_namespace") pulse.pid_namespace = value;
    if (key == "python") pulse.python = unescape(value).text;
    if (key == "step_s") pulse.step_s = seconds_in(value);
    if (key == "own_s") pulse.own_s = seconds_in(value);
    if (key == "in_wait") pulse.is_in_wait = value == "true";
    if (key == "recorders") pulse.recorders = words_in(value);
    if (key == "dumps") pulse.dumps = words_in(value);
    if (key == "phases_s") {
      for_each_member(value, [&](std::string_view phase, std::string_view seconds) {
        pulse.phases_s[std::string(phase)] = seconds_in(seconds);
      });
    }
    if (key != "groups") return;
    for_each_item(value, [&](std::string_view group) {
      if (member_of(group, {"is_nccl"}) == "true")
        pulse.nccl_groups.push_back(unescape(member_of(group, {"name"})).text);
    });
  });
  return pulse;
}

std::vector<std::string> stems_with_pulses(const std::string& spool) {
  std::vector<std::string> stems;
  std::error_code gone;
  for (fs::path path : fs::directory_iterator(spool, gone)) {
    if (path.extension() == ".pulse") stems.push_back(path.replace_extension().string());
  }
  return stems;
}

WatchedProcess::WatchedProcess(std::string stem, double now_s, double memory_s)
    : stem_(std::move(stem)),
      memory_s_(std::max(memory_s, 2 * kActivityWindowS)),
      pulse_(read_pulse(stem_)),
      state_(pulse_.state),
      is_visible_(pulse_.pid_namespace == fs::read_symlink("/proc/self/ns/pid").string()),
      death_(is_visible_ ? static_cast<int>(syscall(kPidfdOpen, pulse_.state.pid, 0)) : -1),
      beat_at_s_(now_s),
      still_{now_s} {}

bool WatchedProcess::look(double now_s, int64_t now_ns, std::optional<Processes>& all) {
  // Before the pulse, so that a dead process's last words are never missed.
  const bool was_dead = died_ns_.has_value();
  const std::optional<ProcessStatus> status =
      is_visible_ && !was_dead ? read_process(pulse_.state.pid) : std::nullopt;
  if (is_visible_ && !was_dead && (!status || status->is_dead())) {
    died_ns_ = now_ns;
    death_ = Descriptor();
  }
  if (!was_dead) {
    if (!fs::exists(stem_ + ".pulse")) return false;
    const Pulse before = std::exchange(pulse_, read_pulse(stem_));
    if (pulse_.beat != before.beat) beat_at_s_ = now_s;
    if (pulse_.state.progress != before.state.progress) {
      still_ = {now_s};
    } else if (now_s - still_.since_s >= kStillS && pulse_.state.frames != before.state.frames) {
      still_.moved_at_s = now_s;
    }
  }
  state_ = pulse_.state;
  state_.still_s = now_s - still_.since_s;
  const bool is_still = state_.still_s >= kStillS;
  if (is_still && status) note_activity(now_s, all);
  const auto is_recent = [&](std::optional<double> at_s) {
    return at_s && now_s - *at_s <= memory_s_;
  };
  state_.is_moving = is_recent(still_.moved_at_s) || (is_visible_ && !still_.is_measured);
  state_.moves_data = is_recent(still_.data_at_s);
  if (state_.has_ended()) {
    state_.has_old_frames = state_.condition == kLeft;
  } else if (died_ns_) {
    state_.condition = kDead;
    state_.ended_ns = *died_ns_;
    state_.has_old_frames = true;
  } else if (now_s - beat_at_s_ >= kSilentS) {
    state_.condition = !status ? kUnreachable : status->is_stopped() ? kStopped : kHoldsGil;
    read_stack_from_outside(now_s);
  } else {
    state_.condition = still_.is_measured && !is_recent(still_.busy_at_s) ? kAsleep : kBusy;
  }
  note_calls();
  return true;
}

void WatchedProcess::note_activity(double now_s, std::optional<Processes>& all) {
  if (still_.activity && now_s - still_.activity->first < kActivityWindowS) return;
  if (!all) all = read_processes();
  const ProcessActivity activity = activity_of(state_.pid, *all);
  if (const auto before = std::exchange(still_.activity, std::pair(now_s, activity))) {
    const double seconds = now_s - before->first;
    if (activity.cpu_s - before->second.cpu_s > kBusyCores * seconds) still_.busy_at_s = now_s;
    if (activity.io_bytes - before->second.io_bytes > kMovingBytesPerS * seconds)
      still_.data_at_s = now_s;
    still_.is_measured = true;
  }
}

void WatchedProcess::note_calls() {
  if (!still_.dumped && !pulse_.dumps.empty()) {
    still_.dumped.emplace();
    for (const std::string& recorder : pulse_.dumps) {
      RankState dump = parse_flight_recorder(without_padding(read_padded(stem_ + "." + recorder)));
      append(still_.dumped->pending, std::move(dump.pending));
    }
  }
  if (still_.dumped) state_.pending = still_.dumped->pending;
  std::string op = blocked_call_in(state_.frames);
  const bool is_in_backward =
      phase_in(state_.frames) == "backward" && contains(state_.frames.back(), "torch/autograd/");
  if (op.empty() && pulse_.is_in_wait) op = is_in_backward ? "" : "Work.wait";
  const std::string named = op.empty() ? "a collective" : op;
  for (ProcessGroup& group : state_.groups) {
    const bool is_nccl = has_word(pulse_.nccl_groups, group.name);
    if (!pulse_.recorders || has_word(*pulse_.recorders, is_nccl ? "nccl" : "others")) {
      if (!is_nccl) group.issued.reset();  // Gloo counts its sends too, but not in its recorder
    } else if (group.issued.value_or(0) > 0 && (is_nccl || is_in_backward || !op.empty())) {
      // With no recorder, only the counts tell who is ahead.
      state_.doubtful.push_back({group.name, named, "", *group.issued});
    }
  }
  if (!state_.doubtful.empty() && is_in_backward && state_.condition == kAsleep)
    state_.doubtful.push_back({.op = named});
  // No recorder sees Gloo's sends, a store's barrier, or the making of a group.
  const bool is_blocked = pulse_.recorders && !op.empty() && !state_.has_ended() &&
                          state_.condition != kHoldsGil && op != "destroy_process_group";
  const bool is_joining = op == kJoiningCall && !state_.has_ended();
  if (state_.pending.empty() && (is_blocked || is_joining || state_.condition == kCutOff))
    state_.pending.push_back({.op = named});
}

void WatchedProcess::read_stack_from_outside(double now_s) {
  if (is_visible_ && (!still_.spied_at_s || now_s - *still_.spied_at_s >= kBetweenSpiesS)) {
    still_.spied_at_s = now_s;
    const PySpy spy(pulse_.python, fs::path(stem_).parent_path());
    try {
      for (ThreadStack& thread :
           spy.is_installed() ? spy.dump(state_.pid) : std::vector<ThreadStack>()) {
        const bool is_holder = thread.holds_gil && state_.condition == kHoldsGil;
        if (is_holder || thread.id == pulse_.thread) still_.spied_frames = std::move(thread.frames);
        if (is_holder) break;
      }
    } catch (const Error&) {
      still_.spied_frames.clear();
    }
  }
  state_.has_old_frames = still_.spied_frames.empty();
  if (!state_.has_old_frames) state_.frames = still_.spied_frames;
}

}  // namespace ridgeline
