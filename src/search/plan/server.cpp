#include "search/plan/server.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <queue>
#include <random>

namespace ridgeline {
namespace {

constexpr double kRounds = 10;
constexpr double kMinArrivals = 1000;
constexpr double kMinEdge = 32;
constexpr double kRounding = 1e-6;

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
    const double edge = 2 * max_running();
    first_ = static_cast<size_t>(edge);
    end_ = first_ + static_cast<size_t>(std::max(kMinArrivals, edge));
    total_ = end_ + first_ / 2;
    send_at_random();
  }

  ServingStats run() && {
    while (served_.ttft_ms.size() < end_ - first_) {
      if (!prefill() && !decode()) now_ms_ = requests_[next_].arrival_ms;
      for (; !decoding_.empty() && decoding_.top().first <= progress_ + kRounding; decoding_.pop())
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

  /// Any run of requests spreads evenly round the mean, if the step is irrational.
  double next_length(double mean, double step) const {
    const double place = static_cast<double>(requests_.size()) * step + 0.5;
    const double length = mean * (1 + load_.length_spread * (2 * (place - std::floor(place)) - 1));
    return std::max(std::min(1.0, mean), std::round(length));
  }

  void send(double arrival_ms) {
    if (requests_.size() == total_) return;
    const double prompt = next_length(load_.prompt_tokens, std::numbers::phi);
    const double output = next_length(load_.output_tokens, std::numbers::sqrt2);
    requests_.push_back({arrival_ms, prompt, output,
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

  /// By Little's law, if prompts take up to two thirds of the time.
  double max_running() const {
    double count = std::min(scheduler_.max_requests, scheduler_.cache_requests);
    for (int round = 0; round < 3; ++round) {
      const double answer_ms = 3 * load_.output_tokens * timer_(count, 0).time_ms;
      count = std::min(count, kMinEdge + load_.rate_per_s * answer_ms / 1e3);
    }
    return count;
  }

  double running() const { return static_cast<double>(decoding_.size()); }

  bool has_room(size_t number) const {
    return admitted_ == 0 || (admitted_ < scheduler_.max_requests &&
                              pages_ + requests_[number].pages <= scheduler_.cache_requests);
  }

  /// Of those that are running now, or of one.
  PassCost decoding_pass() {
    const size_t count = std::max<size_t>(1, decoding_.size());
    decoding_passes_.resize(std::max(decoding_passes_.size(), count + 1));
    PassCost& cost = decoding_passes_[count];
    if (cost.time_ms == 0) cost = timer_(static_cast<double>(count), 0);
    return cost;
  }

  void pass(double decoding, double prompt_tokens, double times = 1) {
    const PassCost cost = prompt_tokens > 0 ? timer_(decoding, prompt_tokens) : decoding_pass();
    now_ms_ += times * cost.time_ms;
    energy_j_ += times * cost.energy_j;
    if (decoding > 0) progress_ += times * scheduler_.tokens_per_pass;
  }

  void look_at_queue() {
    looked_ms_ = now_ms_;
    next_look_ = progress_ + scheduler_.joining_passes * scheduler_.tokens_per_pass;
    if (scheduler_.joining_passes == 0 || scheduler_.holds_prompts) return;
    for (; sent_ < requests_.size() && requests_[sent_].arrival_ms <= now_ms_; ++sent_)
      requests_[sent_].arrival_ms = now_ms_;
  }

  /// False if no request could be taken from the queue.
  bool prefill() {
    const double piggybacked = scheduler_.mixes ? running() : 0;
    const double budget = std::max(1.0, scheduler_.batch_tokens - piggybacked);
    const size_t first = next_;
    if (decoding_.empty() || progress_ + kRounding >= next_look_) look_at_queue();
    double tokens = 0;
    while (next_ < requests_.size() && requests_[next_].arrival_ms <= looked_ms_ &&
           tokens < budget) {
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
    if (tokens > 0) pass(piggybacked, tokens);
    for (size_t number = first; number < next_; ++number) {
      requests_[number].first_token_ms = now_ms_;
      requests_[number].lag_ms = scheduler_.first_token_passes * decoding_pass().time_ms;
      decoding_.emplace(progress_ + requests_[number].output - 1, number);
    }
    return tokens > 0 || next_ > first;
  }

  /// Takes at once all the passes until a request ends or can join. False if none is decoding.
  bool decode() {
    if (decoding_.empty()) return false;
    double passes = (decoding_.top().first - progress_) / scheduler_.tokens_per_pass;
    if (scheduler_.joining_passes > 0)
      passes = std::min(passes, (next_look_ - progress_) / scheduler_.tokens_per_pass);
    else if (next_ < requests_.size() && has_room(next_))
      passes = std::min(passes, (requests_[next_].arrival_ms - now_ms_) / decoding_pass().time_ms);
    pass(running(), 0, std::max(1.0, std::ceil(passes - kRounding)));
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
  size_t sent_ = 0;  // by clients that are in step
  size_t next_ = 0;  // whose prompt is not done
  // All that decode advance together, so each ends when one counter of tokens reaches its mark.
  double progress_ = 0;
  using Mark = std::pair<double, size_t>;
  std::priority_queue<Mark, std::vector<Mark>, std::greater<>> decoding_;
  std::vector<PassCost> decoding_passes_;  // by the number of requests
  double admitted_ = 0;
  double pages_ = 0;
  double looked_ms_ = 0;  // at the queue
  double next_look_ = 0;  // in progress
  double now_ms_ = 0;
  double energy_j_ = 0;
  double running_ms_ = 0;
  ServingStats served_;
};

}  // namespace

ServingStats serve(const Load& load, const Scheduler& scheduler, const PassTimer& timer) {
  return Server(load, scheduler, timer).run();
}

double max_rate_per_s(const Load& load, const Scheduler& scheduler, const PassTimer& timer) {
  const double full = std::max(1.0, std::min(scheduler.max_requests, scheduler.cache_requests));
  const double passes = (load.output_tokens - 1) / scheduler.tokens_per_pass / full;
  double request_ms = passes * timer(full, 0).time_ms;
  if (load.prompt_tokens > 0) {
    // A full server has room for a new request only as an old one ends.
    const double tokens =
        std::min(scheduler.batch_tokens, load.prompt_tokens / std::clamp(passes, 1 / full, 1.0));
    const double prompt_passes = load.prompt_tokens / tokens;
    const bool piggybacks = scheduler.mixes && passes > 0;
    request_ms += prompt_passes * timer(piggybacks ? full : 0, tokens).time_ms;
    if (piggybacks) request_ms -= std::min(passes, prompt_passes) * timer(full, 0).time_ms;
  }
  return 1e3 / request_ms;
}

}  // namespace ridgeline
