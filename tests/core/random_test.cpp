#include "core/random.h"

#include <array>
#include <cmath>
#include <numbers>
#include <set>

#include <gmock/gmock.h>

#include "core/parameter.h"

namespace plait {
namespace {

using ::testing::ElementsAre;

std::vector<float> draw(const Parameter& parameter, const Region& region, std::uint64_t seed = 1) {
  std::vector<float> values(region.size());
  fresh_weights(seed)(parameter, region, values);
  return values;
}

TEST(Philox, GivesThePublishedAnswerForSevenRounds) {
  EXPECT_THAT(philox(0, {}).word, ElementsAre(0x5f6fb709, 0x0d893f64, 0x4f121f81, 0x4f730a48));
}

TEST(Keys, NeighbouringSeedsAndStepsDoNotCollide) {
  std::set<std::uint64_t> keys;
  for (int seed = 0; seed < 30; ++seed) {
    for (int step = 0; step < 30; ++step) {
      for (const char* path : {"blocks.1.dropout", "blocks.2.dropout"}) {
        keys.insert(mix(site_key(seed, path), step));
      }
    }
  }
  EXPECT_EQ(keys.size(), 30 * 30 * 2);
}

TEST(Dropout, EachScoreOfATileHasItsOwnLaneAndSlot) {
  std::set<int> places;
  for (int query = 16; query < 32; ++query) {
    for (int key = 32; key < 48; ++key) {
      places.insert(8 * attention_lane(query, key) + attention_slot(query, key));
    }
  }
  EXPECT_EQ(places.size(), 256);
  EXPECT_EQ(*places.rbegin(), 255);
}

TEST(Dropout, MasksKeepTheirShareAndAreIndependent) {
  constexpr int elements = 8 * 32 * 256;
  const auto keeps = [](const char* site, int step, int sample, int head, int element) {
    const RandomBits bits = attention_bits(mix(site_key(0, site), step), sample, head,
                                           element / 4096, element / 256 % 16, element / 8 % 32);
    return bits.half_word(element % 8) >= dropout_threshold(0.1F);
  };
  std::array<double, 5> shares{};
  for (int element = 0; element < elements; ++element) {
    if (!keeps("a", 1, 0, 0, element)) continue;
    const std::array also = {true, keeps("b", 1, 0, 0, element), keeps("a", 2, 0, 0, element),
                             keeps("a", 1, 1, 0, element), keeps("a", 1, 0, 1, element)};
    for (int other = 0; other < 5; ++other) shares[other] += also[other] ? 1.0 / elements : 0;
  }
  // Four standard errors.
  EXPECT_NEAR(shares[0], 0.9, 0.005);
  for (int other = 1; other < 5; ++other) EXPECT_NEAR(shares[other], 0.81, 0.006);
}

TEST(FreshWeights, AreTheBoxMullerTransformOfPhilox) {
  const Parameter parameter{.name = "w", .rows = 20, .columns = 300, .deviation = 1};
  const std::vector<float> values = draw(parameter, parameter.whole());
  for (std::uint32_t index = 0; index < values.size(); ++index) {
    const std::uint32_t column = index % 300;
    const RandomBits bits = philox(site_key(1, "w"), {{column / 4, index / 300, 0, 0}});
    const double radius = std::sqrt(-2 * std::log(((bits.word[column & 2] >> 8) + 1) * 0x1p-24));
    const double angle = static_cast<int>(bits.word[(column & 2) + 1]) * 0x1p-31 * std::numbers::pi;
    ASSERT_NEAR(values[index], radius * (column % 2 == 0 ? std::cos(angle) : std::sin(angle)),
                2e-5);
  }
}

TEST(FreshWeights, HaveTheMomentsOfANormal) {
  const Parameter parameter{.name = "w", .rows = 500, .columns = 500, .deviation = 0.02F};
  std::array<double, 5> moments{};
  for (const float value : draw(parameter, parameter.whole())) {
    for (int power = 1; power <= 4; ++power) moments[power] += std::pow(value / 0.02, power) / 25e4;
  }
  EXPECT_NEAR(moments[1], 0, 0.008);
  EXPECT_NEAR(moments[2], 1, 0.012);
  EXPECT_NEAR(moments[4], 3, 0.08);
}

TEST(FreshWeights, AnyRegionHasTheBitsOfTheWhole) {
  const Parameter parameter{.name = "w", .rows = 5, .columns = 333, .deviation = 1};
  const std::vector<float> whole = draw(parameter, parameter.whole());
  const std::vector<float> part = draw(parameter, {{2, 4}, {127, 259}});
  for (int index = 0; index < 2 * 132; ++index) {
    ASSERT_EQ(part[index], whole[(2 + index / 132) * 333 + 127 + index % 132]);
  }
  EXPECT_NE(draw(parameter, parameter.whole(), 2), whole);
}

}  // namespace
}  // namespace plait
