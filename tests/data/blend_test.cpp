#include "data/dataset/blend.h"

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "tests/data/dataset_fixture.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;

// Walks `length` samples from `first` on, and returns the furthest that any source strays from its
// share. A source is furthest behind just before its turn, and furthest ahead just after it.
double worst_deviation(const std::vector<double>& weights, Index first, Index length) {
  const Interleaving interleaving(weights);
  const long double total = std::accumulate(weights.begin(), weights.end(), 0.0L);
  std::vector<Index> counts = interleaving.counts(first);
  EXPECT_EQ(std::accumulate(counts.begin(), counts.end(), Index{0}), first);
  long double worst = 0;
  const auto measure = [&](Index source, Index prefix) {
    worst = std::max(worst, std::abs(counts[source] - prefix * (weights[source] / total)));
  };
  Index misnumbered = 0;
  for (Index position = first; position < first + length; ++position) {
    const auto [source, earlier] = interleaving.at(position);
    measure(source, position);
    misnumbered += earlier == counts[source]++ ? 0 : 1;
    measure(source, position + 1);
  }
  for (Index source = 0; source < std::ssize(weights); ++source) measure(source, first + length);
  EXPECT_EQ(misnumbered, 0);
  EXPECT_EQ(interleaving.counts(first + length), counts);
  return static_cast<double>(worst);
}

TEST(Interleaving, EveryPrefixIsWithinTwoSamplesOfEachShare) {
  std::mt19937 random(1);
  const std::function<double(int)> shapes[] = {
      [](int) { return 1.0; },
      [](int i) { return 1.0 / (i + 1); },
      [](int i) { return std::pow(0.618, i); },  // The deepest tree.
      [](int i) { return i == 0 ? 1e4 : 1.0; },
      [](int i) { return i % 3 == 1 ? 0.0 : i + 1; },
      [&](int) { return std::exp(random() % 1000 / 100.0); }};
  for (const int sources : {1, 2, 3, 17, 1000}) {
    for (const auto& shape : shapes) {
      std::vector<double> weights(sources);
      for (int i = 0; i < sources; ++i) weights[i] = shape(i);
      for (const Index first : {Index{0}, Index{1} << 40}) {
        EXPECT_LT(worst_deviation(weights, first, 100'000), 1.7) << sources << " sources";
      }
    }
  }
}

// The lighter source has round(n / 4) of the first n, and a half rounds up.
TEST(Interleaving, KeepsItsSequenceAndNeverTakesAWeightOfZero) {
  const Interleaving interleaving(std::vector{3.0, 0.0, 1.0});
  std::string turns;
  for (Index i = 0; i < 8; ++i) turns += std::to_string(interleaving.at(i).source);
  EXPECT_EQ(turns, "02000200");
  EXPECT_EQ(interleaving.counts(Index{1} << 60)[1], 0);
}

class Blending : public DatasetFixture {
 protected:
  // Each letter but the last is one sample's input.
  Source source(const std::string& text, double weight, std::optional<std::uint64_t> seed = {}) {
    return {text, Samples(open(text + ".txt", text), 1, seed), weight};
  }

  static std::string read(const Blend& blend, Range positions) {
    Batch batch;
    blend.read(positions, batch);
    return text_of(batch.inputs);
  }
};

TEST_F(Blending, EachSourceHasItsOwnEpochsAndGoesOnFromItsStart) {
  std::vector sources = {source("abcd_", 3), source("XY_", 1)};
  EXPECT_EQ(read(Blend(sources), {0, 12}), "aXbcdYabcXda");
  EXPECT_EQ(read(Blend(sources), {5, 8}), "Yab");
  sources[0].start = 2;
  sources[1].start = 5;
  EXPECT_EQ(read(Blend(sources), {7, 13}), "cYdabX");
  EXPECT_THAT(Blend(sources).given_before(13), ElementsAre(6, 7));
}

TEST_F(Blending, ASaltGivesASourceItsOwnOrder) {
  std::set<std::string> orders;
  for (const std::uint64_t salt : {0, 1, 2}) {
    Source salted = source("abcdefghijkl_", 1, 7);
    salted.samples.set_salt(salt);
    for (const Index first : {0, 12}) {
      std::string epoch = read(Blend(salted.samples), {first, first + 12});
      orders.insert(epoch);
      std::ranges::sort(epoch);
      EXPECT_EQ(epoch, "abcdefghijkl");
    }
  }
  EXPECT_EQ(orders.size(), 6);
}

TEST_F(Blending, MaskedSourcesCountWhatTheyRead) {
  const Masking masking{.start = 1, .end = 2, .mask = 3, .vocabulary = 10, .key = 7};
  const Samples samples(open("a.txt", std::string(500, 'a')), 200, std::nullopt, "", masking);
  std::vector<Source> sources = {{"a", samples}, {"b", samples}};
  sources[1].samples.set_salt(1);
  const Blend blend(sources);
  Batch rows[2];
  for (const Index i : {0, 1}) {
    blend.read({i, i + 1}, rows[i]);
    EXPECT_EQ(blend.counted_tokens({i, i + 1}), std::ranges::count(rows[i].weights, 1.0F));
  }
  EXPECT_NE(rows[0].weights, rows[1].weights);
}

TEST_F(Blending, AFractionHoldsOutTheEndOfEachSource) {
  const Corpus corpus =
      open_train_and_validation({.train = {{folder.write("a.txt", "0123456789"), "a", 3},
                                           {folder.write("b.txt", "vwxyz"), "b"}},
                                 .validation_fraction = 0.2},
                                options);
  const auto shown = [](const std::vector<SourceTokens>& sources) {
    std::string text;
    for (const SourceTokens& source : sources) {
      text += fmt::format("{}={}x{} ", source.name, text_of(ids_of(source.tokens)), source.weight);
    }
    return text;
  };
  EXPECT_EQ(shown(corpus.train), "a=01234567x3 b=vwxyx1 ");
  EXPECT_EQ(shown(corpus.validation), "a=89x1 b=zx1 ");
}

}  // namespace
}  // namespace plait::testing
