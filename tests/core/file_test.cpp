#include "core/file.h"

#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace plait {
namespace {

using namespace std::string_view_literals;
using testing::refuses;
using testing::ScratchFolder;

TEST(Text, ReadsTheSameHoweverItWasSaved) {
  const ScratchFolder folder;
  for (const auto bytes :
       {"n\xc3\xa9"sv, "\xef\xbb\xbfn\xc3\xa9"sv, "\xff\xfen\0\xe9\0"sv, "\xfe\xff\0n\0\xe9"sv,
        "\xff\xfe\0\0n\0\0\0\xe9\0\0\0"sv, "\0\0\xfe\xff\0\0\0n\0\0\0\xe9"sv}) {
    EXPECT_EQ(read_text(folder.write("a", bytes), 100), "né");
  }
}

TEST(Text, RefusalsNameTheFileAndTheCause) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { read_text(folder / "gone", 9); }, refuses("gone", "No such file"));
  EXPECT_THAT([&] { read_text(folder.path(), 9); }, refuses(folder.path().string(), "folder"));
  EXPECT_THAT([&] { read_text(folder.write("big", "abc"), 2); }, refuses("big", "limit"));
  EXPECT_THAT([&] { read_text(folder.write("odd", "\xff\xfen"), 9); }, refuses("odd", "UTF-16"));
  EXPECT_THAT([&] { InputFile(folder / "big").read(2, Index{1} << 60); }, refuses("cut short"));
}

TEST(OutputFile, LeavesTheOldFileUntilItIsCommitted) {
  const ScratchFolder folder;
  OutputFile(folder.write("a", "old")).append("abandoned");
  EXPECT_EQ(folder.read("a"), "old");
  write_file(folder / "a", "new");
  EXPECT_EQ(folder.read("a"), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace plait
