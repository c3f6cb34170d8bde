#pragma once

#include <functional>
#include <vector>

namespace ridgeline {

/// What one replica is asked to do. Lengths are means.
struct Load {
  double rate_per_s = 0;     // of arrivals at random times; or else
  double concurrency = 0;    // clients that start together, and each send ten requests in turn
  double prompt_tokens = 0;  // that must be computed; 0 if other GPUs do
  double output_tokens = 1;
  double length_spread = 0.1;  // how far lengths lie to either side, as a share of their mean
};

/// How an engine fills a pass.
struct Scheduler {
  double batch_tokens = 0;
  double max_requests = 0;
  double cache_requests = 0;  // of the mean length, that the cache has pages for
  bool mixes = true;          // prompts and decoding in one pass; otherwise decoding waits
  bool cuts_prompts = true;
  double tokens_per_pass = 1;  // of each request; more with drafts
  double front_end_ms = 0;
  double first_token_passes = 0;
  // Prompts join once in so many passes, while others decode. Either they are held in the queue
  // until then, or their clients are so far in step that they send only then.
  double joining_passes = 0;
  bool holds_prompts = false;
};

struct PassCost {
  double time_ms = 0;
  double energy_j = 0;  // of one GPU, beyond its idle power
  double sm_mhz = 0;
};
using PassTimer = std::function<PassCost(double decoding, double prompt_tokens)>;

struct ServingStats {
  std::vector<double> ttft_ms;  // of each request
  std::vector<double> tpot_ms;
  double requests_per_s = 0;
  double running_requests = 0;
  double active_w = 0;  // beyond the idle power
};

/// Runs a server with continuous batching. Requests queue in order until the cache has pages for
/// them. Each pass takes as much of the waiting prompts as its budget of tokens allows, and a token
/// for every request that decodes.
///
///     pass   |A's prompt|A + B's prompt  |A + B's rest|A B|A B|B|
ServingStats serve(const Load& load, const Scheduler& scheduler, const PassTimer& timer);

/// The rate at which such a server would be full, and its queue grow without end.
double max_rate_per_s(const Load& load, const Scheduler& scheduler, const PassTimer& timer);

}  // namespace ridgeline
