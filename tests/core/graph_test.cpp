#include <gmock/gmock.h>

#include "core/graph/placement.h"
#include "core/graph/tracer.h"
#include "tests/support/errors.h"

namespace plait {
namespace {

using ::testing::ElementsAre;
using testing::refuses;

std::vector<Index> shard_sizes(Index size, int ranks, Index grain) {
  std::vector<Index> sizes;
  for (const Range& shard : split_by_grain(size, ranks, grain)) sizes.push_back(shard.size());
  return sizes;
}

TEST(Grain, SpareGrainsGoToTheLowestRanks) {
  EXPECT_THAT(shard_sizes(11008, 3, 64), ElementsAre(3712, 3648, 3648));
}

TEST(Grain, LastRankTakesTheRemainder) {
  EXPECT_THAT(shard_sizes(50257, 4, 64), ElementsAre(12608, 12544, 12544, 12561));
}

TEST(Grain, TooFewGrainsAreDealtAsSingleFeatures) {
  EXPECT_THAT(shard_sizes(130, 4, 64), ElementsAre(33, 33, 32, 32));
}

TEST(Grain, ShardsTileEverySize) {
  for (const Index grain : {1, 8, 64}) {
    for (int ranks = 1; ranks <= 8; ++ranks) {
      for (Index size = ranks; size <= 300; ++size) {
        Index end = 0;
        for (const Range& shard : split_by_grain(size, ranks, grain)) {
          ASSERT_TRUE(shard.begin == end && !shard.empty());
          end = shard.end;
        }
        ASSERT_EQ(end, size);
      }
    }
  }
}

TEST(Heads, RanksShareTheKeyValueHeadsThatTheirQueriesNeed) {
  // Features 0 to 5 are queries, 6 and 7 keys, and 8 and 9 values.
  const std::vector<Extents> extents = split_by_heads({6, 2, 1}, 3);
  EXPECT_THAT(extents,
              ElementsAre(Extents{{0, 2}, {6, 7}, {8, 9}}, Extents{{2, 4}, {6, 8}, {8, 10}},
                          Extents{{4, 6}, {7, 8}, {9, 10}}));
  EXPECT_EQ(Placement::rows(extents).overlap(), (Range{6, 10}));
  EXPECT_TRUE(Placement::rows(split_by_heads({6, 2, 1}, 2)).overlap().empty());
}

TEST(Blocks, EndAtTheFirstNumberOfAPath) {
  EXPECT_EQ(block_of("blocks.12.mlp.up.weight"), "blocks.12");
  EXPECT_EQ(block_of("encoder.layers.3"), "encoder.layers.3");
  EXPECT_EQ(block_of("head.bias"), "head");
}

// A model that embeds 10 ids in 4 features, and then runs `rest`.
auto tracing(const Module& rest) {
  return [rest] {
    return trace([&](const Scope& scope, Value ids) {
      return rest(scope, scope.call("tokens", Embedding{.count = 10, .features = 4}, ids));
    });
  };
}

TEST(Tracer, ATiedWeightIsOneParameter) {
  const Graph graph = tracing([](const Scope& scope, Value x) {
                        return scope.call("head", Linear{10, true, 0, false, "tokens.weight"}, x);
                      })()
                          .graph;
  ASSERT_EQ(graph.parameters.size(), 2);
  EXPECT_EQ(graph.parameters[0].name, "tokens.weight");
  EXPECT_EQ(graph.parameters[1].name, "head.bias");
}

TEST(Tracer, RefusesTwoModulesOfOneName) {
  EXPECT_THAT(tracing([](const Scope& scope, Value x) { return scope.call("tokens", Norm{}, x); }),
              refuses("'tokens'", "twice"));
}

TEST(Tracer, RefusesTwoDropoutsThatWouldDrawOneMask) {
  const Module twice = [](const Scope& scope, Value x) {
    return Dropout{0.1F}(scope, Dropout{0.1F}(scope, x));
  };
  EXPECT_THAT(tracing([&](const Scope& scope, Value x) { return scope.call("twice", twice, x); }),
              refuses("twice: ", "dropout"));
}

TEST(Tracer, RefusesSizesThatDoNotFit) {
  const auto calling = [](const Module& layer) {
    return tracing([=](const Scope& scope, Value x) { return x + scope.call("layer", layer, x); });
  };
  EXPECT_THAT(calling(Linear{.outputs = 5}), refuses("features"));
  EXPECT_THAT(calling(Linear{.outputs = 4, .tied_to = "tokens.weight"}),
              refuses("layer:", "4 x 4", "10 x 4"));
  EXPECT_THAT(calling(Linear{.outputs = 4, .tied_to = "nothing"}), refuses("layer:", "'nothing'"));
  EXPECT_THAT(calling(Attention{.heads = {2, 2, 2}}), refuses("layer:", "QkvProjection"));
  EXPECT_THAT(calling([](const Scope& scope, Value x) {
                return attention(scope, "core", {.heads = {2, 2, 2, 3}}, x, x, x);
              }),
              refuses("layer:", "4, 4 and 6", "4, 4 and 4"));
  EXPECT_THAT(calling([](const Scope& scope, Value x) {
                return attention(scope, "core", {.heads = {2, 2, 2}, .soft_cap = -1}, x, x, x);
              }),
              refuses("layer.core:", "soft_cap"));
  EXPECT_THAT(calling(Attention{.heads = {2, 0, 2}}), refuses("layer:", "key-value heads"));
  EXPECT_THAT(calling(Embedding{4, 4}), refuses("layer:", "token ids"));
}

}  // namespace
}  // namespace plait
