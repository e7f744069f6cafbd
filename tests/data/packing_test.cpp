#include "data/dataset/packing.h"

#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "data/dataset/samples.h"
#include "tests/data/dataset_fixture.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;

class Packing : public DatasetFixture {
 protected:
  TokenStream records(const std::vector<std::string>& texts) {
    std::string lines;
    for (const std::string& text : texts) lines += R"({"text": ")" + text + "\"}\n";
    return open("records.jsonl", lines);
  }

  static Batch epoch(const TokenStream& tokens, Index seq_len, const SamplePacking& packing) {
    const Samples samples(tokens, seq_len, std::nullopt, "data.train", std::nullopt, packing);
    Batch batch;
    samples.read({0, samples.count()}, batch);
    EXPECT_EQ(samples.counted_tokens({0, samples.count()}), std::ranges::count(batch.weights, 1));
    return batch;
  }

  static Batch packed_records(const TokenStream& tokens, Index seq_len) {
    return epoch(tokens, seq_len, {PackingMode::records, 0, tokens.record_bounds(0)});
  }

  static std::string shown(const Ids& ids) {
    std::string text = text_of(ids);
    std::ranges::replace(text, '\0', '.');
    return text;
  }
};

TEST_F(Packing, RecordsStayWholeAndNoTargetCrossesThem) {
  const Batch batch = packed_records(records({"ab", "cdefg", "h", "ij"}), 6);
  EXPECT_EQ(shown(batch.inputs), "abij..cdefgh");
  EXPECT_EQ(shown(batch.targets), "b.j...defg..");
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 0, 1, 0, 0, 0, 1, 2, 3, 4, 0));
  EXPECT_THAT(batch.weights, ElementsAre(1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1));
  EXPECT_THAT(batch.lengths, ElementsAre(4, 6));
}

TEST_F(Packing, ARecordOfOneTokenMoreThanTheLengthFitsAndALongerOneIsCut) {
  const TokenStream tokens = records({"abc", "", "defgh"});
  const PackedRecords packed(tokens.record_bounds(0), 3);
  EXPECT_EQ(packed.records(), 2);
  EXPECT_EQ(packed.cut_records(), 1);
  EXPECT_EQ(packed.cut_tokens(), 2);
  EXPECT_EQ(shown(packed_records(tokens, 3).targets), "bc.efg");
}

TEST_F(Packing, PromptsDoNotCountInRecords) {
  const Batch batch = packed_records(open("a.jsonl", R"({"prompt": "abc", "completion": "d"})"), 5);
  EXPECT_THAT(batch.weights, ElementsAre(0, 0, 1, 1, 0));
}

TEST_F(Packing, AFileKnowsItsRecordsAndATokenFileEndsOneAtEachEndOfText) {
  folder.write("a.jsonl", R"({"text": "a\u0000b"} {"text": "c"})");
  folder.write("b.bin", packed<std::uint16_t>({5, 0, 6, 7, 0, 8}));
  const TokenStream tokens =
      open_corpus({folder / "a.jsonl", folder / "b.bin", folder / "a.jsonl"}, options);
  EXPECT_THAT(tokens.record_bounds(0), ElementsAre(0, 4, 6, 8, 11, 12, 16, 18));
  EXPECT_THAT(tokens.slice({4, 11}).record_bounds(0), ElementsAre(0, 2, 4, 7));
}

TEST_F(Packing, DocumentsAreTheStreamsSamplesWithPositionsThatStartAgain) {
  const TokenStream tokens = records({"ab", "cdefg", "hij"});
  const Batch stream = epoch(tokens, 6, {});
  const Batch documents = epoch(tokens, 6, {PackingMode::documents, 0});
  EXPECT_EQ(shown(documents.inputs), "ab.cdefg.hij");
  EXPECT_EQ(documents.targets, stream.targets);
  EXPECT_EQ(documents.weights, stream.weights);
  EXPECT_THAT(documents.positions, ElementsAre(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2));
  EXPECT_EQ(epoch(tokens, 6, {PackingMode::documents, 'd', tokens.record_bounds(0)}).positions,
            documents.positions);
}

TEST_F(Packing, MaskedDocumentsStartAgainAfterTheEndOfText) {
  const Masking masking = {.start = 0, .end = 0, .mask = 1, .vocabulary = 256};
  const Samples samples(records({"ab", "cde"}), 7, std::nullopt, "data.train", masking,
                        {PackingMode::documents, 0});
  Batch batch;
  samples.read({0, 1}, batch);
  EXPECT_EQ(shown(batch.targets), ".ab.cd.");
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 2, 3, 0, 1, 2));
}

TEST_F(Packing, AValidationFractionHoldsOutWholeRecords) {
  records({"abcd", "efgh", "ijkl", "mnop"});
  const auto held_out = [&](double fraction) {
    const DataSources sources = {
        {DataEntry{folder / "records.jsonl"}}, {}, fraction, PackingMode::records};
    return shown(ids_of(open_validation(sources, options).at(0).tokens));
  };
  EXPECT_EQ(held_out(0.01), "mnop.");
  EXPECT_EQ(held_out(0.4), "ijkl.mnop.");
  EXPECT_EQ(held_out(0.99), "efgh.ijkl.mnop.");
  records({"abcd"});
  EXPECT_THAT([&] { held_out(0.5); }, refuses("whole records", "only 1"));
}

TEST(PackedRecords, HoldEachRecordOnceWithUnderThreePercentOfPadding) {
  constexpr Index seq_len = 1024;
  for (const double median : {40, 150, 300}) {
    std::mt19937 random(1);
    std::lognormal_distribution lengths(std::log(median), 0.7);
    std::vector<Index> bounds = {0};
    while (bounds.size() <= 3000)
      bounds.push_back(bounds.back() + std::clamp<Index>(lengths(random), 2, seq_len + 1));

    const PackedRecords packed(bounds, seq_len);
    std::vector<Index> ends = {0};
    for (Index sample = 0; sample < packed.samples(); ++sample) {
      Index places = 0;
      for (const Range record : packed[sample]) {
        places += record.size() - 1;
        ends.push_back(record.end);
      }
      ASSERT_LE(places, seq_len);
    }
    std::ranges::sort(ends);
    EXPECT_EQ(ends, bounds);
    EXPECT_GT(bounds.back() - 3000, 0.97 * packed.samples() * seq_len) << median;
  }
}

}  // namespace
}  // namespace plait::testing
