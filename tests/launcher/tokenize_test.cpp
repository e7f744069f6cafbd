#include <gmock/gmock.h>

#include "tests/support/program.h"

namespace plait::testing {
namespace {

using namespace std::string_literals;
using ::testing::HasSubstr;

TEST(Tokenize, JoinsItsFilesUnderAnLlmcHeader) {
  const ScratchFolder folder;
  const Outcome outcome =
      run_plait({"tokenize", folder.write("a.txt", "a"), folder.write("b.jsonl", R"({"text":"b"})"),
                 "--tokenizer", "Bytes", "--out", folder / "new/ids.bin"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("3 tokens"));
  // 20240520, version 1 and a count of 3; then a, b and end-of-text.
  EXPECT_EQ(folder.read("new/ids.bin"),
            "\x88\xd8\x34\x01\1\0\0\0\3\0\0\0"s + std::string(1012, '\0') + "a\0b\0\0\0"s);
}

TEST(Tokenize, TakesTheFieldAndTheEndThatItIsGiven) {
  const ScratchFolder folder;
  const Outcome outcome = run_plait(
      {"tokenize", folder.write("a.jsonl", R"({"text":"a","body":"b"})"), "--tokenizer", "bytes",
       "--field", "body", "--end-of-text", "7", "--threads", "2", "--out", folder / "ids.bin"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(folder.read("ids.bin").substr(1024), "b\0\7\0"s);
}

TEST(Tokenize, RefusesPromptsAndEmptyInputAndKeepsTheOldFile) {
  const ScratchFolder folder;
  const auto out = folder.write("ids.bin", "old");
  for (const auto& [records, cause] :
       {std::pair{R"({"prompt": "a", "completion": "b"})", "no loss mask"}, {"\n", "is empty"}}) {
    const Outcome outcome = run_plait(
        {"tokenize", folder.write("a.jsonl", records), "--tokenizer", "bytes", "--out", out});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(folder.read("ids.bin"), "old");
  }
}

}  // namespace
}  // namespace plait::testing
