// The server's queue, with passes so simple that theory gives the answer.

#include "search/plan/server.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/lists.h"

namespace ridgeline {
namespace {

constexpr Scheduler kRoomy{.batch_tokens = 8192, .max_requests = 64, .cache_requests = 1e6};

double mean(const std::vector<double>& values) {
  return sum_over(values, std::identity()) / static_cast<double>(values.size());
}

/// 10 ms, and 0.1 ms more for each token of a prompt.
PassCost plain_pass(double /*decoding*/, double prompt_tokens) {
  return {10 + 0.1 * prompt_tokens};
}

TEST(Server, ALoneClientWaitsOnlyForItsOwnPasses) {
  const ServingStats served =
      serve({.concurrency = 1, .prompt_tokens = 1000, .output_tokens = 101}, kRoomy, plain_pass);
  EXPECT_NEAR(mean(served.ttft_ms), 110, 2);
  EXPECT_NEAR(mean(served.tpot_ms), 10, 1e-6);
  EXPECT_NEAR(served.requests_per_s, 1 / 1.11, 0.02);
}

TEST(Server, OneRequestAtATimeQueuesAsPollaczekAndKhinchineSay) {
  Scheduler single = kRoomy;
  single.max_requests = 1;
  const Load load{.rate_per_s = 5, .prompt_tokens = 900};
  // Half of the time is used, so the mean wait is half of the 100 ms of service.
  EXPECT_NEAR(mean(serve(load, single, plain_pass).ttft_ms), 150, 12);
  EXPECT_NEAR(max_rate_per_s(load, single, plain_pass), 10, 1e-6);
}

TEST(Server, OthersPromptsSlowDecodingByTheirShareOfTheTime) {
  const Load load{.rate_per_s = 4, .prompt_tokens = 1000, .output_tokens = 200};
  EXPECT_NEAR(mean(serve(load, kRoomy, plain_pass).tpot_ms), 10 / (1 - 0.4), 0.8);
}

TEST(Server, AFullCacheMakesClientsQueue) {
  Scheduler tight = kRoomy;
  tight.cache_requests = 4.5;
  const Load load{.concurrency = 16, .prompt_tokens = 100, .output_tokens = 100};
  const ServingStats served = serve(load, tight, plain_pass);
  EXPECT_NEAR(served.running_requests, 4, 0.2);
  EXPECT_GT(mean(served.ttft_ms), 20 * mean(serve(load, kRoomy, plain_pass).ttft_ms));
}

TEST(Server, NoPassExceedsItsBudgetOfTokens) {
  Scheduler chunking = kRoomy;
  chunking.batch_tokens = 512;
  double fullest = 0;
  serve({.concurrency = 8, .prompt_tokens = 3000, .output_tokens = 50}, chunking,
        [&](double decoding, double prompt_tokens) {
          fullest = std::max(fullest, decoding + prompt_tokens);
          return plain_pass(decoding, prompt_tokens);
        });
  EXPECT_EQ(fullest, 512);
}

TEST(Server, PromptsThatJoinTogetherShareAPassAndWaitOnlyIfTheyAreHeld) {
  const Load load{
      .concurrency = 32, .prompt_tokens = 10, .output_tokens = 200, .length_spread = 0.5};
  const PassTimer launched = [](double /*decoding*/, double prompt_tokens) {
    return PassCost{prompt_tokens > 0 ? 40.0 : 10.0};
  };
  Scheduler joining = kRoomy;
  joining.joining_passes = 30;
  const ServingStats in_step = serve(load, joining, launched);
  EXPECT_NEAR(mean(in_step.tpot_ms), 10 + 30.0 / 30, 0.2);
  EXPECT_GT(mean(serve(load, kRoomy, launched).tpot_ms), 13);
  EXPECT_NEAR(mean(in_step.ttft_ms), 40, 1e-6);
  joining.holds_prompts = true;
  EXPECT_NEAR(mean(serve(load, joining, launched).ttft_ms), 40 + 30 * 10 / 2.0, 30);
}

TEST(Server, ItsFullRateIsWhatEndlessClientsGet) {
  const Load load{.concurrency = 256, .prompt_tokens = 500, .output_tokens = 300};
  const double full_per_s = max_rate_per_s(load, kRoomy, plain_pass);
  EXPECT_NEAR(serve(load, kRoomy, plain_pass).requests_per_s, full_per_s, 0.03 * full_per_s);
}

}  // namespace
}  // namespace ridgeline
