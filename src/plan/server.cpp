#include "plan/server.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <queue>
#include <random>

namespace ridgeline {
namespace {

constexpr double kLengthSpread = 0.1;
constexpr double kRounds = 10;
constexpr double kLeastArrivals = 1000;

/// Spreads evenly round 1 for any run of numbers, if the step is irrational.
double variation(size_t number, double step) {
  return 1 + kLengthSpread * (2 * std::fmod(static_cast<double>(number) * step + 0.5, 1) - 1);
}

class Server {
 public:
  Server(const Load& load, const Scheduler& scheduler, const PassTimer& timer)
      : load_(load), scheduler_(scheduler), timer_(timer) {
    if (load.concurrency > 0) {
      total_ = end_ = static_cast<size_t>(kRounds * load.concurrency);
      while (static_cast<double>(requests_.size()) < load.concurrency) send(0);
      return;
    }
    // Only the middle counts: the first requests meet an empty server, and the last a draining one.
    const double edge = 2 * std::min(scheduler.most_requests, scheduler.cache_requests);
    first_ = static_cast<size_t>(edge);
    end_ = first_ + static_cast<size_t>(std::max(kLeastArrivals, edge));
    total_ = end_ + first_ / 2;
    send_at_random();
  }

  Served run() && {
    while (served_.ttft_ms.size() < end_ - first_) {
      if (!prefill() && !decode()) now_ms_ = requests_[next_].arrival_ms;
      for (; !decoding_.empty() && decoding_.top().first <= progress_ + 1e-6; decoding_.pop())
        finish(decoding_.top().second);
    }
    const auto count = static_cast<double>(end_ - first_);
    served_.requests_per_s = load_.concurrency > 0 ? 1e3 * count / now_ms_ : load_.rate_per_s;
    served_.running_requests = served_.requests_per_s * running_ms_ / count / 1e3;
    served_.active_w = 1e3 * energy_j_ / now_ms_;
    return std::move(served_);
  }

 private:
  struct Request {
    double arrival_ms = 0;
    double prompt_left = 0;
    double output = 0;
    double pages = 0;  // in requests of the mean length
    bool is_admitted = false;
    double first_token_ms = 0;
    double lag_ms = 0;
  };

  void send(double arrival_ms) {
    if (requests_.size() == total_) return;
    const double prompt = load_.prompt_tokens * variation(requests_.size(), std::numbers::phi);
    const double output =
        std::round(load_.output_tokens * variation(requests_.size(), std::numbers::sqrt2));
    requests_.push_back({arrival_ms, std::round(prompt), output,
                         (prompt + output) / (load_.prompt_tokens + load_.output_tokens)});
  }

  /// Every server meets the same arrivals, so that chance favours none.
  void send_at_random() {
    std::mt19937 random;  // NOLINT(bugprone-random-generator-seed)
    std::vector<double> times(total_);
    double time = 0;
    for (double& at : times) at = time -= std::log((static_cast<double>(random()) + 0.5) / 0x1p32);
    for (const double at : times)
      send(at / time * static_cast<double>(total_) * 1e3 / load_.rate_per_s);
  }

  double running() const { return static_cast<double>(decoding_.size()); }

  bool has_room(size_t number) const {
    return admitted_ == 0 || (admitted_ < scheduler_.most_requests &&
                              pages_ + requests_[number].pages <= scheduler_.cache_requests);
  }

  double pass(double decoding, double prompt_tokens, double times = 1) {
    const PassCost cost = timer_(decoding, prompt_tokens);
    now_ms_ += times * cost.time_ms;
    energy_j_ += times * cost.energy_j;
    if (decoding > 0) progress_ += times * scheduler_.tokens_per_pass;
    return cost.time_ms;
  }

  /// False if no request could be taken from the queue.
  bool prefill() {
    const double riders = scheduler_.mixes ? running() : 0;
    const double budget = std::max(1.0, scheduler_.batch_tokens - riders);
    const size_t first = next_;
    double tokens = 0;
    while (next_ < requests_.size() && requests_[next_].arrival_ms <= now_ms_ && tokens < budget) {
      Request& request = requests_[next_];
      if (!scheduler_.cuts_prompts && tokens > 0 && tokens + request.prompt_left > budget) break;
      if (!request.is_admitted) {
        if (!has_room(next_)) break;
        request.is_admitted = true;
        pages_ += request.pages;
        ++admitted_;
      }
      const double taken = scheduler_.cuts_prompts ? std::min(request.prompt_left, budget - tokens)
                                                   : request.prompt_left;
      tokens += taken;
      request.prompt_left -= taken;
      if (request.prompt_left == 0) ++next_;
    }
    const double pass_ms = tokens > 0 ? pass(riders, tokens) : 0;
    for (size_t number = first; number < next_; ++number) {
      requests_[number].first_token_ms = now_ms_;
      requests_[number].lag_ms =
          std::clamp(load_.concurrency - 1, 0.0, scheduler_.convoy_prompts) * pass_ms;
      decoding_.emplace(progress_ + requests_[number].output - 1, number);
    }
    return tokens > 0 || next_ > first;
  }

  /// Takes at once all the passes until a request ends or arrives. False if none is decoding.
  bool decode() {
    if (decoding_.empty()) return false;
    double passes = (decoding_.top().first - progress_) / scheduler_.tokens_per_pass;
    if (next_ < requests_.size() && has_room(next_))
      passes =
          std::min(passes, (requests_[next_].arrival_ms - now_ms_) / timer_(running(), 0).time_ms);
    pass(running(), 0, std::max(1.0, std::ceil(passes - 1e-6)));
    return true;
  }

  void finish(size_t number) {
    const Request request = requests_[number];
    pages_ -= request.pages;
    --admitted_;
    if (load_.concurrency > 0) send(now_ms_ + scheduler_.front_end_ms);
    if (number < first_ || number >= end_) return;
    served_.ttft_ms.push_back(request.first_token_ms - request.arrival_ms + request.lag_ms +
                              scheduler_.front_end_ms);
    served_.tpot_ms.push_back((now_ms_ - request.first_token_ms) /
                              std::max(1.0, request.output - 1));
    running_ms_ += now_ms_ - request.first_token_ms;
  }

  const Load& load_;
  const Scheduler& scheduler_;
  const PassTimer& timer_;
  size_t total_ = 0;
  size_t first_ = 0;  // of those that are measured
  size_t end_ = 0;
  std::vector<Request> requests_;
  size_t next_ = 0;  // whose prompt is not done
  // All that decode advance together, so each ends when one counter of tokens reaches its mark.
  double progress_ = 0;
  using Mark = std::pair<double, size_t>;
  std::priority_queue<Mark, std::vector<Mark>, std::greater<>> decoding_;
  double admitted_ = 0;
  double pages_ = 0;
  double now_ms_ = 0;
  double energy_j_ = 0;
  double running_ms_ = 0;
  Served served_;
};

}  // namespace

Served serve(const Load& load, const Scheduler& scheduler, const PassTimer& timer) {
  return Server(load, scheduler, timer).run();
}

double most_rate_per_s(const Load& load, const Scheduler& scheduler, const PassTimer& timer) {
  const double full = std::max(1.0, std::min(scheduler.most_requests, scheduler.cache_requests));
  const double passes = (load.output_tokens - 1) / scheduler.tokens_per_pass / full;
  double request_ms = passes * timer(full, 0).time_ms;
  if (load.prompt_tokens > 0) {
    // A full server has room for a new request only as an old one ends.
    const double tokens =
        std::min(scheduler.batch_tokens, load.prompt_tokens / std::clamp(passes, 1 / full, 1.0));
    const double prompt_passes = load.prompt_tokens / tokens;
    const bool rides = scheduler.mixes && passes > 0;
    request_ms += prompt_passes * timer(rides ? full : 0, tokens).time_ms;
    if (rides) request_ms -= std::min(passes, prompt_passes) * timer(full, 0).time_ms;
  }
  return 1e3 / request_ms;
}

}  // namespace ridgeline
