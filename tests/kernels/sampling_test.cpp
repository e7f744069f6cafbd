// What kernel::Sample means, against distributions worked out here. The shared cases hold every
// other device to the same ids.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "kernels/registry.h"
#include "kernels/sampling_steps.h"

namespace plait {
namespace {

using kernel::Sample;
using ::testing::Each;
using ::testing::ElementsAre;

// One draw from the same logits for each uniform number.
std::vector<std::int32_t> draw(Sample k, const std::vector<float>& logits,
                               const std::vector<double>& uniforms) {
  std::vector<std::int32_t> ids(uniforms.size());
  k.logits = Tensor::at(logits.data(), DType::f32, std::ssize(ids), std::ssize(logits));
  k.logits.stride = 0;  // The CPU takes this, and so all rows are one.
  k.uniforms = Tensor::at(uniforms.data(), DType::f64, std::ssize(ids), 1);
  k.ids = Tensor::at(ids.data(), DType::i32, std::ssize(ids), 1);
  const auto device = open_device("cpu", {.threads = 2});
  device->prepare(k);
  device->launch(k);
  return ids;
}

const std::vector<double> quartiles = {0, 0.26, 0.51, 1 - 0x1p-53};

TEST(Sample, TakesTheKeptIdsInTheirOwnOrder) {
  const std::vector<float> logits = {std::log(1.F), std::log(4.F), std::log(2.F), std::log(3.F)};
  EXPECT_THAT(draw({}, logits, {0.099, 0.101, 0.499, 0.501, 0.699, 0.701}),
              ElementsAre(0, 1, 1, 2, 2, 3));
  // 4, 2 and 3 ninths.
  EXPECT_THAT(draw({.top_p = 0.75}, logits, {0, 0.444, 0.445, 0.666, 0.667}),
              ElementsAre(1, 1, 2, 2, 3));
  // Among the top three, the first two have 7/9 of the probability.
  EXPECT_THAT(draw({.top_k = 3, .top_p = 0.75}, logits, {0, 0.571, 0.572}), ElementsAre(1, 1, 3));
  for (const Sample& k : {Sample{0}, {1e-300}, {.top_k = 1}, {.top_p = 1e-300}}) {
    EXPECT_THAT(draw(k, logits, quartiles), Each(1));
  }
  EXPECT_THAT(draw({.temperature = 1e300, .top_k = 2}, logits, quartiles), ElementsAre(1, 1, 3, 3));
}

TEST(Sample, EqualLogitsRankById) {
  EXPECT_THAT(draw({.temperature = 0}, {-1, -0.F, 0}, quartiles), Each(1));
  EXPECT_THAT(draw({.top_k = 2}, {0, 2, 2, 2}, quartiles), ElementsAre(1, 1, 2, 2));
  // Exactly half is enough.
  EXPECT_THAT(draw({.top_p = 0.5}, std::vector<float>(10'000, 0.3F), {0, 0.5, 1 - 0x1p-53}),
              ElementsAre(0, 2500, 4999));
}

TEST(Sample, NeverDrawsMinusInfinityAndRefusesWhatHasNoDistribution) {
  for (const Sample& k : {Sample{0}, {1}, {1e300}, {1, 3}, {1, 0, 0.99}}) {
    EXPECT_THAT(draw(k, {-INFINITY, -INFINITY, -3e38F, -INFINITY}, quartiles), Each(2));
    for (const float bad : {NAN, -NAN, INFINITY}) {
      EXPECT_THAT(draw(k, {5, bad, 7}, quartiles), Each(Sample::no_id));
    }
    EXPECT_THAT(draw(k, {-INFINITY, -INFINITY}, quartiles), Each(Sample::no_id));
  }
}

TEST(Sample, WeighsByTheExponentialDownToItsGrid) {
  using namespace sampling_steps;
  for (const double temperature : {0.3, 1.0, 7.0}) {
    for (int i = 0; i < 30'000; ++i) {
      const auto distance = static_cast<float>(i * 1e-3 * temperature);
      const double steps = 0x1p36 * std::exp(-distance / temperature);
      // The exponent's own rounding in fp32 grows with it.
      ASSERT_NEAR(weight_steps(Weigher::at(temperature).weight(distance)), steps,
                  0.5 + steps * (3e-7 + 1.2e-7 * distance / temperature));
    }
  }
}

// The textbook's way, in fp64 and with a sort.
std::vector<double> probabilities(const Sample& k, const std::vector<float>& logits) {
  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, [&](int a, int b) { return logits[a] > logits[b]; });
  if (k.top_k > 0) ids.resize(k.top_k);
  double total = 0, kept = 0;
  for (const int id : ids) total += std::exp(logits[id] / k.temperature);
  std::vector<double> shares(logits.size());
  for (const int id : ids) {
    if (kept < k.top_p * total) kept += shares[id] = std::exp(logits[id] / k.temperature);
  }
  for (double& share : shares) share /= kept;
  return shares;
}

// Pearson's statistic, in standard deviations above its mean. Ids that are expected fewer than 10
// times are pooled. Infinite if an impossible id was drawn.
double chi_squared_excess(const std::vector<std::int32_t>& ids, const std::vector<double>& shares) {
  std::vector<double> seen(shares.size() + 1), expected(shares.size() + 1);
  const auto draws = static_cast<double>(ids.size());
  const auto cell = [&](std::size_t id) { return shares[id] * draws < 10 ? shares.size() : id; };
  for (std::size_t id = 0; id < shares.size(); ++id) expected[cell(id)] += shares[id] * draws;
  for (const std::int32_t id : ids) {
    if (shares.at(id) == 0) return HUGE_VAL;
    ++seen[cell(id)];
  }
  double statistic = 0, freedom = -1;
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (expected[i] == 0) continue;
    statistic += std::pow(seen[i] - expected[i], 2) / expected[i];
    ++freedom;
  }
  return (statistic - freedom) / std::sqrt(2 * freedom);
}

TEST(Sample, PassesAChiSquaredTestThatASlightlyOtherTemperatureFails) {
  std::mt19937_64 random(5);
  const auto uniform = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  std::vector<float> logits(1500);
  // Eighths, so that the cuts fall among equal logits.
  std::ranges::generate(logits, [&] { return std::round(-8 * std::log(uniform())) / 8; });
  std::vector<double> uniforms(40'000);
  for (Sample k : {Sample{1}, {0.8, 300}, {1.2, 0, 0.8}, {1.1, 400, 0.9}}) {
    std::ranges::generate(uniforms, uniform);
    const std::vector<std::int32_t> ids = draw(k, logits, uniforms);
    EXPECT_LT(std::abs(chi_squared_excess(ids, probabilities(k, logits))), 4) << k.temperature;
    k.temperature *= 1.08;
    EXPECT_GT(chi_squared_excess(ids, probabilities(k, logits)), 4) << k.temperature;
  }
}

}  // namespace
}  // namespace plait
