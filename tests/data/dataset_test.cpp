#include <atomic>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "data/dataset/batch_reader.h"
#include "data/dataset/bin_files.h"
#include "data/dataset/corpus.h"
#include "data/dataset/encode_file.h"
#include "data/make_once.h"
#include "tests/data/dataset_fixture.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::Lt;

std::string llmc_header(int magic, int version, int count) {
  return packed<std::int32_t>({magic, version, count}) + std::string(253 * 4, '\0');
}

// Two sequences in one document: two tokens, then one.
std::string megatron_index(char type_code, Index width) {
  return "MMIDIDX\0\0"s + packed<Index>({1}) + type_code + packed<Index>({2, 2}) +
         packed<std::int32_t>({2, 1}) + packed<Index>({0, 2 * width, 0, 2});
}

class Dataset : public DatasetFixture {
 protected:
  TokenStream counting(int size) {
    std::vector<std::uint16_t> ids(size);
    std::iota(ids.begin(), ids.end(), 0);
    return open("counting.bin", packed(ids));
  }
};

TEST_F(Dataset, ReadsEachKindOfTokenFile) {
  const std::string narrow = packed<std::uint16_t>({7, 65535, 0});
  const std::string wide = packed<std::int32_t>({7, 99999, 0});
  EXPECT_THAT(ids_of(open("nano.bin", narrow)), ElementsAre(7, 65535, 0));
  EXPECT_THAT(ids_of(open("a.bin", llmc_header(20240520, 1, 3) + narrow)),
              ElementsAre(7, 65535, 0));
  EXPECT_THAT(ids_of(open("b.bin", llmc_header(20240801, 7, 3) + wide)), ElementsAre(7, 99999, 0));
  folder.write("c.idx", megatron_index(8, 2));
  EXPECT_THAT(ids_of(open("c.bin", narrow)), ElementsAre(7, 65535, 0));
  folder.write("d.idx", megatron_index(4, 4));
  folder.write("d.bin", wide);
  for (const char* name : {"d.bin", "d.idx", "d", "d.*"}) {
    EXPECT_THAT(ids_of(open(name)), ElementsAre(7, 99999, 0));
  }
}

TEST_F(Dataset, TheTokenFilesOfVersion01OpenWhole) {
  const auto ids_in = [&](const std::string& name) {
    return ids_of(open_corpus({source_path("tests/tokens/version-0.1/" + name)}, options));
  };
  EXPECT_EQ(text_of(ids_in("bytes.bin")), "Caf\xc3\xa9\0two\0"s);
  EXPECT_THAT(ids_in("uint32.bin"), ElementsAre(1, 70000, 1));
}

TEST_F(Dataset, AHeaderlessFileOfWiderIdsIsNotTakenForUint16) {
  std::mt19937 random(1);
  options.vocabulary = 300'000;
  for (const int vocabulary : {4, 65, 50'257, 262'144}) {
    for (const int count : {21, 100'000}) {
      Ids ids(count);
      for (TokenId& id : ids) id = static_cast<TokenId>(random() % vocabulary);
      notes.clear();
      if (vocabulary <= 65'536) {
        EXPECT_TRUE(ids_of(open("a.bin", packed<std::uint16_t>({ids.begin(), ids.end()}))) == ids);
      }
      EXPECT_TRUE(ids_of(open("b.bin", packed(ids))) == ids) << vocabulary;
      EXPECT_TRUE(ids_of(open("c.bin", packed<Index>({ids.begin(), ids.end()}))) == ids);
      EXPECT_THAT(notes, AllOf(HasSubstr("uint32"), HasSubstr("uint64")));
      EXPECT_THAT(opening("b.bin", packed(ids) + "a\0"s), refuses("cut short", "uint32"));
    }
  }
}

TEST_F(Dataset, RefusesCutAndLyingTokenFiles) {
  EXPECT_THAT(opening("a.bin", "abc"), refuses("a.bin", "uint16"));
  EXPECT_THAT(opening("a.bin", llmc_header(20240520, 1, 1).substr(0, 100)), refuses("cut short"));
  EXPECT_THAT(opening("a.bin", llmc_header(20240520, 1, 9) + "ab"), refuses("says 9", "holds 1"));
  EXPECT_THAT(opening("a.bin", llmc_header(20240520, 1, -1)), refuses("says -1"));
  EXPECT_THAT(opening("a.bin", llmc_header(20240520, 2, 0)), refuses("version 2"));
  const std::string index = megatron_index(8, 2);
  folder.write("m.idx", index);
  EXPECT_THAT(opening("m.bin", "abcd"), refuses("m.bin", "m.idx", "4 bytes"));
  for (std::size_t size = 0; size < index.size(); ++size) {
    folder.write("m.idx", index.substr(0, size));
    EXPECT_THAT(opening("m.bin", "abcdef"), refuses("m.idx")) << size;
  }
  folder.write("m.idx", megatron_index(7, 4));
  EXPECT_THAT(opening("m.bin", "abcdefghijkl"), refuses("element type 7"));
}

TEST_F(Dataset, AnIdBeyondTheVocabularyIsGivenWithItsFileAndPlace) {
  options.vocabulary = 101;
  EXPECT_THAT(opening("a.bin", packed<std::uint16_t>({1, 100, 101})),
              refuses("a.bin: token 2 ", "id 101", "only 101"));
  EXPECT_THAT(opening("a.txt", "abcz"), refuses("a.txt: token 3 ", "id 122"));
}

TEST_F(Dataset, ReadsAMarkerPastFourBillionTokens) {
  constexpr Index marker = (Index{1} << 32) + 1024;
  fs::resize_file(folder.write("sparse.bin", ""), 2 * (marker + 5));
  put("sparse.bin", 2 * marker, packed<std::uint16_t>({11, 12, 13, 14, 15}));
  const Samples samples(open("sparse.bin"), 4, std::nullopt);
  ASSERT_EQ(samples.count(), marker / 4 + 1);
  Batch batch;
  samples.read({marker / 4, marker / 4 + 1}, batch);
  EXPECT_THAT(batch.inputs, ElementsAre(11, 12, 13, 14));
  EXPECT_THAT(batch.targets, ElementsAre(12, 13, 14, 15));

  const Samples shuffled(open("sparse.bin"), 1, 0);
  Index high = 0;
  for (Index i = 0; i < 1000; ++i) high += shuffled.sample_at(i) > marker / 2;
  EXPECT_THAT(high, AllOf(Gt(430), Lt(570)));
}

TEST_F(Dataset, WritesLlmcsFormat) {
  for (const Index vocabulary : {65536, 65537}) {
    BinWriter writer(folder / "a.bin", vocabulary);
    writer.append(Ids{5, 65535});
    EXPECT_THAT(writer.commit(), ElementsAre(folder / "a.bin"));
    EXPECT_EQ(folder.read("a.bin"),
              vocabulary == 65536 ? llmc_header(20240520, 1, 2) + packed<std::uint16_t>({5, 65535})
                                  : llmc_header(20240801, 7, 2) + packed<std::int32_t>({5, 65535}));
  }
}

TEST_F(Dataset, NumberedFilesAreFoundFromTheGivenName) {
  folder.write("a.bin", "from an earlier run.");
  folder.write("a_000003.bin", "from an earlier run.");
  BinWriter writer(folder / "a.bin", 256, /*max_file_tokens=*/3);
  writer.append(Ids{1, 2});
  writer.append(Ids{3, 4, 5, 6, 7});
  EXPECT_EQ(writer.commit().size(), 3);
  EXPECT_THAT(ids_of(open("a.bin")), ElementsAre(1, 2, 3, 4, 5, 6, 7));
  fs::remove(folder / "a_000002.bin");
  EXPECT_THAT([&] { open("a.bin"); }, refuses("a_000002.bin: is missing"));
}

TEST_F(Dataset, FilesOfAnyKindJoinEndToEnd) {
  const TokenStream stream =
      open_corpus({folder.write("a.txt", "ab"), folder.write("empty.txt", ""),
                   folder.write("b.bin", "c\0"s), folder.write("c.jsonl", R"({"text": "d"})")},
                  options);
  EXPECT_EQ(text_of(ids_of(stream)), "abcd\0"s);
  EXPECT_EQ(text_of(ids_of(stream.slice({1, 5}).slice({1, 3}))), "cd");
}

TEST_F(Dataset, TextKeepsItsLineEndsButNotItsEncoding) {
  const std::string text = "é\r\n😀";
  EXPECT_EQ(text_of(ids_of(open("plain.txt", text))), text);
  EXPECT_EQ(text_of(ids_of(open("mark.txt", "\xef\xbb\xbf" + text))), text);
  EXPECT_FALSE(fs::exists(options.cache_folder));
  const std::string utf16 = packed<char16_t>({0xfeff, 0xe9, '\r', '\n', 0xd83d, 0xde00});
  EXPECT_EQ(text_of(ids_of(open("wide.txt", utf16))), text);
  for (Index part_bytes = 1; part_bytes < 12; ++part_bytes) {
    Ids ids;
    encode_file(folder / "wide.txt", *byte_tokenizer(), {.part_bytes = part_bytes},
                [&](auto part) { ids.insert(ids.end(), part.begin(), part.end()); });
    EXPECT_EQ(text_of(ids), text);
  }
}

TEST_F(Dataset, WhatIsNotTextIsNamed) {
  EXPECT_THAT(opening("a.jsonl.xz", "\xfd\x37zXZ and so on"), refuses("a.jsonl.xz", "xz file"));
  EXPECT_THAT(opening("a.txt.bz2", "BZh11AY&SY and so on"), refuses("bzip2 file"));
  EXPECT_THAT(opening("a.txt", "t\0e\0x\0t\0"s), refuses("UTF-16 without"));
  EXPECT_THAT(opening("a.txt", "\xff\xfet\0e"s), refuses("UTF-16LE", "byte 4"));
  EXPECT_THAT([&] { open("absent.txt"); }, refuses("absent.txt", "No such file"));
}

TEST_F(Dataset, OnlyCompletionsAndTheirEndCount) {
  const TokenStream stream = open("a.jsonl", R"({"prompt": "ab", "completion": "c"}
{"text": "de", "id": 7}
{"completion": "g", "prompt": "f"})");
  const Samples samples(stream, 3, std::nullopt);
  Batch batch;
  samples.read({0, 3}, batch);
  EXPECT_EQ(text_of(batch.targets), "bc\0de\0fg\0"s);
  EXPECT_THAT(batch.weights, ElementsAre(0, 1, 1, 1, 1, 1, 0, 1, 1));
  EXPECT_EQ(BatchReader(Blend(samples), 3, {1, 2}).read(0).counted_in_step, 7);
}

TEST_F(Dataset, JsonLinesAsPeopleSaveThemGiveTheCleanResult) {
  for (const char* text :
       {"{\"text\":\"a\"}\n{\"text\":\"b\"}\n", "{\"text\":\"a\"}\r{\"text\":\"b\"}",
        "\xef\xbb\xbf\r\n{\"text\":\"a\"} \r\n \t\r\n{\"text\":\"\\u0062\"}",
        "{\"text\":\"a\",\"score\":NaN}\n\xef\xbb\xbf{\"text\":\"b\"}\n\n"}) {
    EXPECT_EQ(text_of(ids_of(open("é x.JSONL", text))), "a\0b\0"s) << text;
  }
}

TEST_F(Dataset, ABadRecordIsGivenWithItsLine) {
  std::string good;
  for (int i = 0; i < 3000; ++i) good += R"({"text": ")" + std::string(200, 'a') + "\"}\r\n";
  EXPECT_THAT(opening("a.jsonl", good + R"({"text": "cu)"), refuses("a.jsonl:3001:", "cut short"));
  EXPECT_THAT(opening("a.jsonl", "\n{\"Text\": \"a\", \"text\": 5}"),
              refuses("a.jsonl:2:", R"("Text" (string), "text" (number))"));
  EXPECT_THAT(opening("a.jsonl", R"({"prompt": "a"})"), refuses("a.jsonl:1:", "\"completion\""));
  EXPECT_THAT(opening("a.jsonl", "\n\n{\"text\": \"caf\xe9\"}"), refuses("a.jsonl:3:", "0xE9"));
  fs::resize_file(folder.write("a.jsonl", "\n"), max_uncut_bytes * 100);
  EXPECT_THAT([&] { open("a.jsonl"); }, refuses("a.jsonl:2:", "64 MiB"));
}

TEST_F(Dataset, TheCacheIsUsedUntilItsSourceChangesOrItIsDamaged) {
  int tokenized = 0;
  options.reporter.progress = [&](std::string_view, Index done, Index total) {
    tokenized += done == total;
  };
  open("a.jsonl", R"({"text": "ab"})");
  open("a.jsonl");
  EXPECT_EQ(tokenized, 1);
  // Cut short, and then with zeros for its ids.
  for (const int regained : {0, 20}) {
    for (const auto& entry : fs::directory_iterator(folder / "cache/tokens-v3")) {
      if (entry.path().extension() != ".tokens") continue;
      fs::resize_file(entry, entry.file_size() - 20);
      fs::resize_file(entry, entry.file_size() + regained);
    }
    EXPECT_EQ(text_of(ids_of(open("a.jsonl"))), "ab\0"s);
  }
  EXPECT_EQ(text_of(ids_of(open("a.jsonl", R"({"text": "ac"})"))), "ac\0"s);
  EXPECT_EQ(tokenized, 4);
}

TEST_F(Dataset, SharedWorkIsDoneOnceWhileOthersHearItsProgress) {
  std::atomic<int> makers = 0;
  std::atomic<int> listeners = 0;
  folder.write("file.0badf00d.draft", "from a killed process");
  folder.write("lock", std::string(16, '\0'));
  const SharedWork work{.file = folder / "file",
                        .lock = folder / "lock",
                        .is_done = [&] { return fs::exists(folder / "file"); },
                        .make =
                            [&](const Progress& progress) {
                              ++makers;
                              progress("", 1, 2);
                              while (listeners < 4) std::this_thread::yield();
                              write_file(folder / "file", "");
                            }};
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { make_once(work, [&](auto...) { ++listeners; }); });
  }
  threads.clear();
  EXPECT_EQ(makers, 1);
  EXPECT_FALSE(fs::exists(folder / "file.0badf00d.draft"));
}

// Otherwise filling a folder would be quadratic in its files.
TEST_F(Dataset, SharedWorkLooksThroughItsFolderOnlyAfterAnEarlierStart) {
  const fs::path draft = folder.write("file.0badf00d.draft", "");
  const SharedWork work{.file = folder / "file",
                        .lock = folder / "lock",
                        .is_done = [] { return false; },
                        .make = [](const Progress&) {}};
  make_once(work, {});
  EXPECT_TRUE(fs::exists(draft));
  make_once(work, {});
  EXPECT_FALSE(fs::exists(draft));
}

TEST_F(Dataset, SharedWorkIsLeftToAProcessThatSaysItIsWaiting) {
  using namespace std::chrono_literals;
  SharedWork work{.file = folder / "file",
                  .lock = folder / "lock",
                  .is_done = [&] { return fs::exists(folder / "file"); },
                  .make = [](const Progress&) { ADD_FAILURE() << "It was taken over."; },
                  .patience = 2s};
  std::jthread other;
  SharedWork waiting = work;
  waiting.make = [&](const Progress& progress) {
    other = std::jthread([&] { make_once(work, {}); });
    for (int tenth = 0; tenth < 30; ++tenth, std::this_thread::sleep_for(100ms)) progress("", 0, 0);
    write_file(folder / "file", "");
  };
  make_once(waiting, {});
}

TEST_F(Dataset, SharedWorkIsTakenOverFromAFrozenProcess) {
  SharedWork work{.file = folder / "file",
                  .lock = folder / "lock",
                  .is_done = [&] { return fs::exists(folder / "file"); },
                  .make = [&](const Progress&) { write_file(folder / "file", "second"); },
                  .patience = std::chrono::milliseconds(1)};
  SharedWork frozen = work;
  frozen.make = [&](const Progress&) { make_once(work, {}); };
  make_once(frozen, {});
  EXPECT_EQ(folder.read("file"), "second");
}

TEST_F(Dataset, TheFingerprintFollowsTheTokensAndNotTheirPlace) {
  const std::uint64_t original = open("a.txt", "some text").fingerprint();
  EXPECT_EQ(open("moved/b.txt", "some text").fingerprint(), original);
  EXPECT_NE(open("a.txt", "some test").fingerprint(), original);
  EXPECT_NE(open("a.jsonl", R"({"prompt": "a", "completion": "b"})").fingerprint(),
            open("b.jsonl", R"({"text": "ab"})").fingerprint());

  fs::resize_file(folder.write("long.bin", ""), 100'000'000);
  const std::uint64_t zeros = open("long.bin").fingerprint();
  put("long.bin", 99'999'998, "x");
  EXPECT_NE(open("long.bin").fingerprint(), zeros);
}

TEST_F(Dataset, AValidationFractionIsTheEndRoundedDown) {
  const Corpus corpus = open_train_and_validation(
      {.train = {DataEntry{folder.write("a.txt", "0123456789")}}, .validation_fraction = 0.39},
      options);
  EXPECT_EQ(text_of(ids_of(corpus.train.at(0).tokens)), "0123456");
  EXPECT_EQ(text_of(ids_of(corpus.validation.at(0).tokens)), "789");
}

TEST_F(Dataset, TheBuiltInCorpusIsTheSameAsItsCopyInAFile) {
  EXPECT_GT(built_in_corpus().size(), 100'000);
  EXPECT_EQ(open_train_and_validation({}, options).train.at(0).tokens.fingerprint(),
            open("copy.txt", built_in_corpus()).fingerprint());
}

TEST_F(Dataset, SamplesOverlapByOneTokenAndWrapAround) {
  const Samples samples(counting(9), 3, std::nullopt);
  Batch batch;
  samples.read({1, 3}, batch);
  EXPECT_THAT(batch.inputs, ElementsAre(3, 4, 5, 0, 1, 2));
  EXPECT_THAT(batch.targets, ElementsAre(4, 5, 6, 1, 2, 3));
  EXPECT_THAT(batch.weights, Each(1));
}

TEST_F(Dataset, RefusesDataTooShortForOneSample) {
  EXPECT_EQ(Samples(counting(4), 3, 0).count(), 1);
  EXPECT_THAT([&] { Samples(counting(3), 3, 0); }, refuses("counting.bin", "3 tokens", "needs 4"));
  EXPECT_THAT([&] { Samples(counting(0), 1, 0); }, refuses("too short"));
}

TEST_F(Dataset, EachShuffledEpochHasEverySampleOnceInItsOwnOrder) {
  const TokenStream tokens = counting(1100);
  for (const Index count : {1, 2, 3, 16, 17, 100, 1024, 1025}) {
    std::set<std::vector<Index>> orders;
    for (const int seed : {0, 1}) {
      const Samples samples(tokens.slice({0, count + 1}), 1, seed);
      for (const Index epoch : {0, 1}) {
        std::vector<Index> order(count);
        for (Index i = 0; i < count; ++i) order[i] = samples.sample_at(epoch * count + i);
        orders.insert(order);
        std::ranges::sort(order);
        for (Index i = 0; i < count; ++i) ASSERT_EQ(order[i], i);
      }
    }
    EXPECT_TRUE(count < 16 || orders.size() == 4) << count;
  }
}

TEST_F(Dataset, TheShuffleSendsEachSampleEverywhereEquallyOften) {
  const Samples samples(counting(11), 1, 5);
  std::vector<int> times(100);
  for (Index i = 0; i < 40'000; ++i) ++times[i % 10 * 10 + samples.sample_at(i)];
  // The mean is 400, and the deviation 19.
  EXPECT_THAT(times, Each(AllOf(Gt(320), Lt(480))));
}

TEST_F(Dataset, RanksReadTheirRowsOfTheOneRankBatchInAnyOrderOfSteps) {
  const Samples samples(counting(100), 4, 3);
  BatchReader first(Blend(samples), 6, {0, 2});
  BatchReader second(Blend(samples), 6, {2, 6});
  for (const Index step : {0, 1, 2, 3, 4, 9, 10, 2}) {
    Batch whole;
    samples.read({6 * step, 6 * step + 6}, whole);
    Ids joined = first.read(6 * step).targets;
    for (const TokenId id : second.read(6 * step).targets) joined.push_back(id);
    EXPECT_EQ(joined, whole.targets);
  }
}

}  // namespace
}  // namespace plait::testing
