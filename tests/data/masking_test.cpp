#include "data/dataset/masking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <gmock/gmock.h>

#include "data/dataset/samples.h"
#include "tests/data/dataset_fixture.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;

// The texts' ids lie above the vocabulary of random tokens, so each input shows what became of it.
constexpr Masking masking{.start = 2000, .end = 2001, .mask = 2002, .vocabulary = 10, .key = 7};

class MaskedSamples : public DatasetFixture {
 protected:
  // Of a text whose ids are 100, 101 and so on.
  Samples samples_of(Index tokens, Index seq_len, const Masking& draws = masking) {
    std::vector<std::uint16_t> ids(tokens);
    std::iota(ids.begin(), ids.end(), 100);
    return {open(std::to_string(++files_) + ".bin", packed(ids)), seq_len, std::nullopt,
            "data.train", draws};
  }

  static Batch read(const Samples& samples, Range positions) {
    Batch batch;
    samples.read(positions, batch);
    return batch;
  }

 private:
  int files_ = 0;
};

// Within four deviations of the binomial distribution.
void expect_share(Index hits, Index trials, double share) {
  EXPECT_NEAR(hits, trials * share, 4 * std::sqrt(trials * share * (1 - share)));
}

TEST_F(MaskedSamples, OpenAndCloseWithTheirTokensAndDoNotOverlap) {
  const Samples samples = samples_of(6, 5);
  EXPECT_EQ(samples.count(), 2);
  EXPECT_THAT(read(samples, {1, 3}).targets,
              ElementsAre(2000, 103, 104, 105, 2001, 2000, 100, 101, 102, 2001));
  EXPECT_THAT([&] { samples_of(2, 5); }, refuses("too short", "needs 3"));
}

TEST_F(MaskedSamples, FifteenPercentCountAndThoseAreMaskedReplacedOrKeptAsEightToOneToOne) {
  constexpr Index rows = 4000;
  constexpr Index seq_len = 52;
  const Samples samples = samples_of(1000, seq_len);
  const Batch batch = read(samples, {0, rows});
  Index masked = 0;
  Index kept = 0;
  std::vector<Index> by_column(seq_len);
  std::vector<Index> by_random_id(masking.vocabulary);
  for (Index i = 0; i < rows * seq_len; ++i) {
    if (batch.weights[i] == 0) {
      ASSERT_EQ(batch.inputs[i], batch.targets[i]);
      continue;
    }
    ++by_column[i % seq_len];
    ++(batch.inputs[i] == masking.mask       ? masked
       : batch.inputs[i] == batch.targets[i] ? kept
                                             : by_random_id.at(batch.inputs[i]));
  }
  const Index counted = std::reduce(by_column.begin(), by_column.end());
  EXPECT_EQ(samples.counted_tokens({0, rows}), counted);
  EXPECT_EQ(by_column.front() + by_column.back(), 0);
  expect_share(counted, rows * (seq_len - 2), 0.15);
  for (Index column = 1; column + 1 < seq_len; ++column)
    expect_share(by_column[column], rows, 0.15);
  expect_share(masked, counted, 0.8);
  expect_share(kept, counted, 0.1);
  expect_share(counted - masked - kept, counted, 0.1);
  for (const Index times : by_random_id) expect_share(times, counted, 0.01);
}

TEST_F(MaskedSamples, TheDrawFollowsTheKeyAndThePositionAndNotWhoReadsIt) {
  const Samples samples = samples_of(198, 200);
  const Ids both = read(samples, {5, 7}).inputs;
  const Ids second = read(samples, {6, 7}).inputs;
  EXPECT_EQ(Ids(both.begin() + 200, both.end()), second);
  // There is one sample, so these are two epochs of the same text.
  EXPECT_NE(read(samples, {5, 6}).inputs, second);
  Masking other = masking;
  ++other.key;
  EXPECT_NE(read(samples_of(198, 200, other), {6, 7}).inputs, second);
}

TEST_F(MaskedSamples, PromptsStayVisibleAndNeverCount) {
  const std::string record = R"({"prompt": ")" + std::string(99, 'p') + R"(", "completion": ")" +
                             std::string(100, 'c') + R"("})";
  const Samples samples(open("pairs.jsonl", record), 202, std::nullopt, "data.train", masking);
  const Batch batch = read(samples, {0, 100});
  const Index counted = std::ranges::count(batch.weights, 1.0F);
  EXPECT_EQ(std::ranges::count(batch.inputs, 'p'), 100 * 99);
  EXPECT_EQ(samples.counted_tokens({0, 100}), counted);
  expect_share(counted, 100 * 101, 0.15);
}

TEST(Masking, RefusesATokenizerThatLacksOneOfItsTokens) {
  const auto with = [](const Tokenizer::Traits& traits) {
    return [=] { masking_for(traits, "mine", 0); };
  };
  EXPECT_THAT(with(byte_tokenizer()->traits()), refuses("mine", "mask token"));
  EXPECT_THAT(with({.end_of_text = 1, .mask_token = 2}), refuses("start token", "bos_token"));
  EXPECT_THAT(with({.start_of_text = 1, .mask_token = 2}), refuses("end token", "eos_token"));
}

}  // namespace
}  // namespace plait::testing
