// The search for the largest batch, on peaks that are the highest of a few straight lines.

#include "search/fit/largest_batch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace ridgeline {
namespace {

constexpr double kCardMib = 77'000;

TEST(LargestBatch, FitsAndATenthMoreDoesNot) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto between = [&](double low, double high) {
    return std::exp(std::uniform_real_distribution(std::log(low), std::log(high))(random));
  };
  constexpr int kCases = 2000;
  int tries = 0;
  for (int i = 0; i < kCases; ++i) {
    const double weights_mib = between(100, 60'000);
    const double update_mib = weights_mib * between(1, 4);
    const double loss_mib = between(10, 8000);
    const double sample_mib = between(30, 30'000);
    const auto tried = [&](double batch) {
      const double peak_mib = std::max({update_mib, weights_mib + sample_mib * batch,
                                        weights_mib + loss_mib + sample_mib * batch / 3});
      return TriedBatch{batch, peak_mib, peak_mib <= kCardMib};
    };
    const auto counted = [&](double batch) {
      ++tries;
      return tried(batch);
    };
    const std::optional<LargestBatch> found = find_largest_batch(
        {tried(std::round(between(1, 512))), weights_mib, kCardMib, 1e6, counted});
    ASSERT_TRUE(found && !found->may_fit_more) << i;
    const double batch = found->tried.batch;
    EXPECT_TRUE(batch == 0 || tried(batch).fits) << i;
    EXPECT_FALSE(tried(std::floor(1.1 * batch) + 1).fits) << i;
  }
  EXPECT_LT(tries, 3 * kCases);
}

TEST(LargestBatch, SaysWhereItCouldNotGoOn) {
  const auto small = [](double batch) { return TriedBatch{batch, 100 + batch, true}; };
  const std::optional<LargestBatch> capped =
      find_largest_batch({small(8), 100, kCardMib, 64, small});
  EXPECT_TRUE(capped && capped->tried.batch == 64 && capped->may_fit_more);
  EXPECT_FALSE(
      find_largest_batch({small(8), 100, kCardMib, 64, [](double) { return std::nullopt; }}));
}

}  // namespace
}  // namespace ridgeline
