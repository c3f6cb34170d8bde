#include "capture/record/watcher.h"

#include <fmt/core.h>
#include <poll.h>

#include <atomic>
#include <filesystem>
#include <set>
#include <thread>
#include <tuple>

#include "base/io/json_writer.h"
#include "base/io/output_file.h"
#include "base/lists.h"
#include "capture/record/live_folder.h"
#include "capture/record/pulses.h"

namespace ridgeline {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kLookMs = 500;
constexpr double kLongestLookS = 3;  // any more is time in which we were stopped with the job
constexpr double kPublishS = 5;
constexpr double kPublishWhenStillS = 1.5;
constexpr double kReadingARankS = 0.002;

std::string rank_metrics(const std::vector<const WatchedProcess*>& ranks, bool is_hung) {
  std::string text;
  const auto add = [&](std::string_view name, auto write_rank) {
    text += fmt::format("# TYPE ridgeline_{} {}\n", name,
                        name.ends_with("_total") ? "counter" : "gauge");
    for (const WatchedProcess* rank : ranks) {
      write_rank(*rank, [&](double value, const std::string& label = "") {
        text += fmt::format("ridgeline_{}{{rank=\"{}\"{}}} {:.13g}\n", name, rank->state().rank,
                            label, value);
      });
    }
  };
  add("steps_total", [](auto& rank, auto put) { put(static_cast<double>(rank.state().steps)); });
  add("step_seconds", [](auto& rank, auto put) { put(rank.pulse().step_s); });
  add("own_work_seconds", [](auto& rank, auto put) {
    if (rank.pulse().own_s > 0) put(rank.pulse().own_s);
  });
  add("still_seconds", [](auto& rank, auto put) { put(rank.state().still_s); });
  add("phase_seconds_total", [](auto& rank, auto put) {
    for (const auto& [phase, seconds] : rank.pulse().phases_s)
      put(seconds, ",phase=" + json_quoted(phase));
  });
  return text + fmt::format("# TYPE ridgeline_hang gauge\nridgeline_hang {:d}\n", is_hung);
}

}  // namespace

class Watcher::Loop {
 public:
  Loop(const WatchSettings& settings, const Folders& folders, const MetricsServer* metrics,
       std::function<void(const std::string&)> say)
      : settings_(settings),
        folders_(folders),
        live_(folders.output),
        metrics_(metrics),
        say_(std::move(say)),
        thread_([this] { run(); }) {}
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() { stop(); }

  std::string finish() {
    stop();
    guarded([&] { look(true); });
    return live_.hang_file();
  }

  std::atomic<bool> was_interrupted = false;

 private:
  void stop() {
    if (!thread_.joinable()) return;
    alarm_.first.send("stop");
    thread_.join();
  }

  template <typename Work>
  void guarded(Work work) {
    try {
      work();
    } catch (const std::exception& error) {
      if (!std::exchange(has_failed_, true))
        say_(std::string("watching the job failed, and it runs on: ") + error.what());
    }
  }

  void run() {
    guarded([&] {
      write_file(folders_.spool + "/" + kOutputPointer,
                 std::filesystem::absolute(folders_.output).string());
    });
    while (true) {
      // To tell which rank went first, each death is noted as it happens.
      std::vector<pollfd> events{{alarm_.second.descriptor(), POLLIN},
                                 {metrics_ == nullptr ? -1 : metrics_->descriptor(), POLLIN}};
      for (const WatchedProcess& process : processes_)
        events.push_back({process.death_descriptor(), POLLIN});
      poll(events.data(), events.size(), kLookMs);
      if (events[0].revents != 0) return;
      guarded([&] { look(false); });
      if (events[1].revents != 0)
        guarded([&] { metrics_->answer_one([&] { return rank_metrics(own_ranks(), is_hung_); }); });
    }
  }

  /// A launcher's own variables may count nodes, so those who expect to join are believed last.
  int world_size() const {
    std::pair<bool, int> best;
    for (const WatchedProcess& process : processes_)
      best = std::max(best, {!process.pulse().is_expected, process.state().world_size});
    return best.second;
  }

  /// In order. Of processes that claim one rank, as after a restart, it is the latest.
  std::vector<const WatchedProcess*> own_ranks() const {
    const int world = world_size();
    const bool has_group = world > 1;
    std::map<int, const WatchedProcess*> by_rank;
    for (const WatchedProcess& process : processes_) {
      if (has_group && process.state().world_size <= 1) continue;
      // One that ends well without joining may only have prepared the way for the real rank.
      if (process.pulse().is_expected && (process.state().world_size != world ||
                                          process.state().condition == RankState::Condition::kLeft))
        continue;
      const WatchedProcess*& kept = by_rank[process.state().rank];
      // Of processes that each work alone, any that moves shows that the job does.
      const auto standing = [&](const WatchedProcess& one) {
        const RankState& state = one.state();
        return std::tuple(!one.pulse().is_expected, !state.has_ended(),
                          has_group || state.has_ended() ? 0 : -state.still_s);
      };
      if (kept == nullptr || standing(process) >= standing(*kept)) kept = &process;
    }
    std::vector<const WatchedProcess*> ranks;
    for (const auto& [rank, process] : by_rank) ranks.push_back(process);
    return ranks;
  }

  /// When a launcher starts the ranks again, the last attempt's are no part of the job.
  void retire_ended() {
    std::erase_if(processes_, [&](const WatchedProcess& process) {
      return process.state().has_ended() && retired_.insert(process.stem()).second;
    });
  }

  void look_at_processes() {
    const Clock::time_point now = Clock::now();
    now_s_ += std::min(kLongestLookS,
                       std::chrono::duration<double>(now - std::exchange(looked_, now)).count());
    const int64_t now_ns =
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    for (const std::string& stem : stems_with_pulses(folders_.spool)) {
      if (retired_.contains(stem) ||
          any_in(processes_, [&](auto& known) { return known.stem() == stem; }))
        continue;
      WatchedProcess fresh(stem, now_s_, settings_.hang_after_s / 2);
      if (any_in(processes_,
                 [&](auto& known) { return known.pulse().state.rank == fresh.pulse().state.rank; }))
        retire_ended();
      processes_.push_back(std::move(fresh));
    }
    std::optional<Processes> all;
    for (auto process = processes_.begin(); process != processes_.end();)
      process = process->look(now_s_, now_ns, all) ? process + 1 : processes_.erase(process);
  }

  void look(bool is_last) {
    look_at_processes();
    const std::vector<const WatchedProcess*> ranks = own_ranks();
    if (ranks.empty()) return live_.withdraw();
    std::vector<RankState> states;
    for (const WatchedProcess* rank : ranks) states.push_back(rank->state());
    const auto ended = static_cast<size_t>(std::ranges::count_if(states, &RankState::has_ended));
    const bool is_still =
        ended > 0 || any_in(states, [](auto& state) { return state.still_s >= kStillS; });
    const bool has_news = std::exchange(ended_, ended) != ended || is_last;
    const bool has_other_nodes = std::ssize(states) < states[0].world_size;
    const bool is_due =
        has_news || now_s_ - published_s_ >= (is_still ? kPublishWhenStillS : kPublishS);
    if (is_due) {
      published_s_ = now_s_;
      guarded([&] {
        for (const WatchedProcess* rank : ranks)
          live_.copy_steps(rank->stem() + ".steps", rank->state().rank);
        has_other_nodes ? live_.publish(states) : live_.withdraw();
      });
    }
    if (has_other_nodes && is_still) {
      if (!has_news && now_s_ < next_read_s_) return;
      std::optional<std::vector<RankState>> others = live_.read_other_nodes(now_s_);
      if (!others) return;
      add_other_nodes(std::move(*others), states);
      next_read_s_ = now_s_ + kReadingARankS * static_cast<double>(states.size());
    } else {
      live_.forget_other_nodes();
    }
    const std::vector<RankState>* hung =
        settings_.judge(std::move(states), is_last, was_interrupted);
    const bool was_hung = std::exchange(
        is_hung_, hung != nullptr && any_in(*hung, [&](auto& state) {
                    return any_in(ranks,
                                  [&](auto* rank) { return rank->state().pid == state.pid; });
                  }));
    if (was_hung != is_hung_ || is_due) live_.save_hang(hung);
  }

  static void add_other_nodes(std::vector<RankState> others, std::vector<RankState>& states) {
    std::vector<bool> is_known(kMaxRanks);
    for (const RankState& state : states) is_known[static_cast<size_t>(state.rank)] = true;
    for (RankState& state : others) {
      if (is_known[static_cast<size_t>(state.rank)] || state.world_size != states[0].world_size)
        continue;
      is_known[static_cast<size_t>(state.rank)] = true;
      states.push_back(std::move(state));
    }
  }

  const WatchSettings& settings_;
  Folders folders_;
  LiveFolder live_;
  const MetricsServer* metrics_;
  std::function<void(const std::string&)> say_;
  std::vector<WatchedProcess> processes_;  // in the order that they were first seen
  std::set<std::string> retired_;
  Clock::time_point looked_ = Clock::now();
  double now_s_ = 0;
  double published_s_ = 0;
  double next_read_s_ = 0;
  size_t ended_ = 0;
  bool is_hung_ = false;
  bool has_failed_ = false;
  std::pair<Channel, Channel> alarm_ = Channel::pair();
  std::thread thread_;
};

Watcher::Watcher(const WatchSettings& settings, const Folders& folders,
                 const MetricsServer* metrics, const std::function<void(const std::string&)>& say) {
  try {
    if (settings.judge) loop_ = std::make_unique<Loop>(settings, folders, metrics, say);
  } catch (const std::exception& error) {
    say(std::string("the job runs on, and is not watched: ") + error.what());
  }
}

Watcher::~Watcher() = default;

void Watcher::note_interruption() {
  if (loop_) loop_->was_interrupted = true;
}

std::string Watcher::finish() { return loop_ ? loop_->finish() : ""; }

}  // namespace ridgeline
