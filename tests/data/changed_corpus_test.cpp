// A corpus that changes while it is read, and one of more files than can stay open.

#include "data/dataset/batch_reader.h"
#include "data/dataset/token_file.h"
#include "tests/data/dataset_fixture.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Optional;
using ::testing::ThrowsMessage;

class ChangedCorpus : public DatasetFixture {
 protected:
  // As if it had been written long ago, so that a change now gets another time on any file system.
  void write_old(const std::string& name, std::string_view bytes) {
    const fs::path path = folder.write(name, bytes);
    fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  }

  TokenStream open_many(const std::string& ending) {
    for (int i = 100; i < 200; ++i) {
      write_old(fmt::format("{}.{}", i, ending),
                ending == "txt" ? std::to_string(i) : fmt::format(R"({{"text":"{}"}})", i));
    }
    return open("*." + ending);
  }

  static auto throws_change(const std::string& words) {
    return ThrowsMessage<CorpusChanged>(HasSubstr(words));
  }
};

TEST_F(ChangedCorpus, AFileThatIsRewrittenCutOrExtendedNeverGivesOtherTokens) {
  const std::vector<std::function<void()>> changes = {[&] { put("a.txt", 1, "x"); },
                                                      [&] { fs::resize_file(folder / "a.txt", 1); },
                                                      [&] { put("a.txt", 4, "e"); }};
  for (const auto& change : changes) {
    write_old("a.txt", "abcd");
    const TokenStream stream = open("a.txt");
    EXPECT_EQ(stream.find_change(), std::nullopt);
    change();
    EXPECT_THAT(stream.find_change(), Optional(AllOf(HasSubstr("a.txt"), HasSubstr("changed"))));
    EXPECT_THAT([&] { ids_of(stream); }, throws_change("a.txt has changed"));
  }
}

TEST_F(ChangedCorpus, AMovedFileGoesOnAndAReplacedOrTokenizedOneIsNoticed) {
  write_old("a.txt", "ab");
  write_old("b.jsonl", R"({"text":"c"})");
  const TokenStream text = open("a.txt");
  const TokenStream records = open("b.jsonl");
  fs::rename(folder / "a.txt", folder / "moved.txt");
  fs::remove_all(options.cache_folder);
  EXPECT_EQ(text.find_change(), std::nullopt);
  EXPECT_EQ(records.find_change(), std::nullopt);

  folder.write("a.txt", "xy");
  folder.write("b.jsonl", R"({"text":"z"})");
  EXPECT_THAT(text.find_change(), Optional(HasSubstr("a.txt")));
  EXPECT_THAT(records.find_change(), Optional(HasSubstr("b.jsonl")));
  EXPECT_EQ(ids_of(text), (Ids{'a', 'b'}));
  EXPECT_EQ(ids_of(records), (Ids{'c', 0}));
}

TEST_F(ChangedCorpus, ABatchThatWasFoundUnchangedCanBeReadWhateverHappensNext) {
  write_old("a.txt", "012345678");
  BatchReader reader(Blend(Samples(open("a.txt"), 4, std::nullopt)), 1, {0, 1});
  ASSERT_EQ(reader.find_fault(0), std::nullopt);
  fs::resize_file(folder / "a.txt", 0);
  EXPECT_EQ(text_of(reader.read(0).inputs), "0123");
  EXPECT_THAT(reader.find_fault(1), Optional(AllOf(HasSubstr("a.txt"), HasSubstr("changed"))));
  EXPECT_THAT([&] { reader.read(1); }, throws_change("a.txt"));
}

TEST_F(ChangedCorpus, AFileThatChangesWhileItIsTokenizedIsNotCached) {
  write_old("a.jsonl", R"({"text":"a"})");
  options.reporter.progress = [&](auto...) { put("a.jsonl", 9, "b"); };
  EXPECT_THAT([&] { open("a.jsonl"); }, refuses("a.jsonl", "changed while"));
}

TEST_F(ChangedCorpus, ManyFilesHoldFewDescriptorsAndAreCheckedWhenOpenedAgain) {
  const auto descriptors = [] {
    return std::distance(fs::directory_iterator("/proc/self/fd"), fs::directory_iterator());
  };
  const auto before = descriptors();
  const TokenStream stream = open_many("txt");
  EXPECT_THAT(text_of(ids_of(stream)), HasSubstr("100101"));
  EXPECT_LE(descriptors(), before + 64);

  put("101.txt", 0, "x");
  EXPECT_THAT([&] { ids_of(stream); }, throws_change("101.txt has changed"));
  int found = 0;
  for (int turn = 0; turn < 25; ++turn) found += stream.find_change(4).has_value();
  EXPECT_EQ(found, 1);
  fs::remove(folder / "101.txt");
  EXPECT_THAT([&] { ids_of(stream); }, throws_change("101.txt has been moved or removed"));
}

TEST_F(ChangedCorpus, ACacheThatAnotherProcessWritesAgainIsNoChange) {
  const TokenStream stream = open_many("jsonl");
  const Ids ids = ids_of(stream);
  fs::remove_all(options.cache_folder);
  EXPECT_THAT([&] { ids_of(stream); }, throws_change(".tokens has been moved or removed"));
  open("*.jsonl");
  EXPECT_EQ(ids_of(stream), ids);
}

}  // namespace
}  // namespace plait::testing
