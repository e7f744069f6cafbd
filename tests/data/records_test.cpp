#include <random>

#include <zlib.h>
#include <zstd.h>

#include "data/dataset/containers.h"
#include "data/dataset/encode_file.h"
#include "data/dataset/text_reader.h"
#include "tests/data/dataset_fixture.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Records : public DatasetFixture {
 protected:
  // With | for end-of-text. It also expects the same when the file is read in tiny blocks.
  std::string read(const fs::path& path) {
    std::string text = text_of(ids_of(open_corpus({path}, options)));
    Ids ids;
    encode_file(path, *options.tokenizer, {.part_bytes = 5, .records = options.records},
                [&](auto part) { ids.insert(ids.end(), part.begin(), part.end()); });
    EXPECT_EQ(text_of(ids), text);
    std::ranges::replace(text, '\0', '|');
    return text;
  }
  std::string read(std::string_view name, std::string_view bytes) {
    return read(folder.write(name, bytes));
  }

  std::string gzip(std::string_view bytes) const {
    gzFile file = gzopen((folder / "scratch.gz").c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return folder.read("scratch.gz");
  }

  static std::string zstd(std::string_view bytes) {
    std::string out(ZSTD_compressBound(bytes.size()), '\0');
    out.resize(ZSTD_compress(out.data(), out.size(), bytes.data(), bytes.size(), 1));
    return out;
  }
};

TEST_F(Records, JsonMayBeIndentedOrInArrays) {
  for (const char* json : {
           R"([{"text":"a}"},{"text":"\"],\\"}])",
           "[\r\n  {\r\n    \"text\": \"a}\",\r\n    \"more\": [{}, []]\r\n  },\r\n"
           R"(  {"text": "\"],\\"})"
           "\r\n]\r\n",
           "{\n  \"text\": \"a}\"\n}\n{\n"
           R"("text": "\"],\\"})",
           R"([] [{"text":"a}"}] {"text":"\"],\\"})",
       }) {
    EXPECT_EQ(read("a.json", json), R"(a}|"],\|)") << json;
  }
}

TEST_F(Records, ABadArrayIsGivenWithItsPlace) {
  EXPECT_THAT(opening("a.json", R"([{"text":"a"},)"), refuses("a.json:1:15:", "cut short"));
  EXPECT_THAT(opening("a.json", "[{\"text\":\"a\"}\n"), refuses("a.json:2:1:", "cut short"));
  EXPECT_THAT(opening("a.json", R"([{"text":"a"},{"te)"), refuses("a.json:1:", "cut short"));
  EXPECT_THAT(opening("a.json", R"([{"text":"a"} {"text":"b"}])"), refuses("1:15:", "comma"));
  EXPECT_THAT(opening("a.json", R"([{"text":"a"}, ])"), refuses("1:16:", "last record"));
  EXPECT_THAT(opening("a.json", R"([{"text":"a"},{"text":x}])"), refuses("1:23:", "not valid"));
  EXPECT_THAT(opening("a.json", R"([{"text":"a"},"b"])"), refuses("record 2", "bare string"));
  EXPECT_THAT(opening("a.jsonl", "{\"text\":\"cu\n{\"text\":\"b\"}"),
              refuses("a.jsonl:1:", "cut short"));
}

TEST_F(Records, TablesAsPeopleSaveThemGiveTheCleanResult) {
  for (const char* table : {
           "id,text\n1,\"a, \"\"b\"\"\nc\"\n2,d\"\n",
           "\xef\xbb\xbf\"Text\",\"id\"\r\n\"a, \"\"b\"\"\nc\",1\r\n,\r\n\r\nd\",2",
           "sep=;\rid;text;\r1;\"a, \"\"b\"\"\nc\";\r2;d\";;\r",
           "id\ttext\tnote\n1\t\"a, \"\"b\"\"\nc\"\nid\ttext\tnote\n2\td\"\t\n",
           "id, \"text\"\n1, \"a, \"\"b\"\"\nc\"\n2, d\"\n",
           "TEXT,text\nx,\"a, \"\"b\"\"\nc\"\ny,d\"\n",
       }) {
    EXPECT_EQ(read("a.csv", table), "a, \"b\"\nc|d\"|") << table;
  }
  EXPECT_EQ(read("one.csv", "text\na, b\n\"c\"\ntext"), "a, b|c|text|");
  EXPECT_EQ(read("plain.TSV", "id\ttext\n1\t\"Go,\" he said\n2\t\"No"), "\"Go,\" he said|\"No|");
  EXPECT_EQ(read("wide.csv", packed<char16_t>({0xfeff, 't', 'e', 'x', 't', '\n', 0xe9})), "é|");
  EXPECT_EQ(notes, "");
  EXPECT_EQ(read("titled.csv", "My texts,\n\nid,text\n1,a"), "a|");
  EXPECT_THAT(notes, HasSubstr("row 3"));
}

TEST_F(Records, ABadRowIsGivenWithItsLine) {
  const std::string start = "id,text\n1,\"a\nb\"\n";
  EXPECT_THAT(opening("a.csv", start + "2,c,d"), refuses("a.csv:4:", "3 cells", "2 columns"));
  EXPECT_THAT(opening("a.csv", start + "c"), refuses("a.csv:4:", "1 cell,"));
  EXPECT_THAT(opening("a.csv", start + "2,\"c\nd"), refuses("a.csv:4:", "never closed"));
  EXPECT_THAT(opening("a.csv", start + "2,\"c\" d"), refuses("a.csv:4:", "twice"));
  EXPECT_THAT(opening("a.csv", start + "2,caf\xe9"), refuses("a.csv:4:", "0xE9"));
  EXPECT_THAT(opening("a.csv", "text,text\na,b"), refuses("a.csv:1:", "two columns"));
}

TEST_F(Records, ATableWhoseColumnsMakeNoRecordIsRefused) {
  const std::string table = "id,body\n1,text\n2,b\n";
  EXPECT_THAT(opening("a.csv", table), refuses("a.csv", "'id,body'", "data.field", "data.columns"));
  EXPECT_EQ(read("a.txt", table), table);
  options.records.field = "body";
  EXPECT_EQ(read("a.csv", table), "text|b|");
}

TEST_F(Records, ColumnsNameThePartsOfAnyContainer) {
  const std::string json = R"({"text": "t", "q": "a", "r": "b", "prompt": "c", "completion": "d"})";
  EXPECT_EQ(read("a.jsonl", json), "cd|");
  options.records.columns = {{"prompt", "q"}, {"completion", "r"}};
  EXPECT_EQ(read("a.jsonl", json), "ab|");
  EXPECT_EQ(read("a.csv", "R,text,Q,email\nb,t,a,e"), "ab|");
  EXPECT_EQ(read("a.jsonl", R"({"text": "t"})"), "t|");
  EXPECT_THAT(opening("a.jsonl", R"({"text": "t", "q": "a"})"),
              refuses("a.jsonl:1", R"("q" and "r")"));
  options.records.columns = {{"completion", "text"}};
  EXPECT_EQ(read("a.jsonl", json), "ct|");
}

TEST_F(Records, ANamedColumnIsNotAlsoTakenForThePartThatItResembles) {
  options.records.columns = {{"prompt", "Instruction"}, {"completion", "Output"}};
  EXPECT_EQ(read("a.csv", "Instruction,Input,Output\na,,b"), "ab|");
  options.records.columns = {};
  options.records.field = "Prompt";
  EXPECT_EQ(read("b.csv", "Prompt,Completion\na,b"), "a|");
}

TEST_F(Records, AreKnownByTheirStartUnderAnyName) {
  for (const char* name : {"a.jl", "a.jsonl.txt", "train", "a.jsonl.1"}) {
    EXPECT_EQ(read(name, "\xef\xbb\xbf\n{\"text\": \"a\"}\n"), "a|") << name;
    EXPECT_EQ(read(name, "[\n {\n  \"text\": \"a\"\n }\n]"), "a|") << name;
    EXPECT_EQ(read(name, "id\ttext\n1\ta\n"), "a|") << name;
    EXPECT_THAT(opening(name, "{\"body\": \"a\"}\n{\"body\": \"b\"}"), refuses("data.field"));
    EXPECT_THAT(opening(name, "{\"text\": \"cu\n{\"text\": \"b\"}"), refuses("cut short"));
  }
  EXPECT_EQ(read("train.gz", gzip(R"({"prompt": "a", "completion": "b"})")), "ab|");
  for (const char* text : {"[1] A note.", "{a} {b}", "{\"name\": \"app\"}\nint main();",
                           "Text\nof a book", "Text, they say,\nis everywhere.", "[", "\"text"}) {
    EXPECT_EQ(read("a.txt", text), text);
  }
}

TEST_F(Records, APatternReachesAnyDepth) {
  for (const std::string name : {"a", "b/c", "b/[d]/e", "b/[d]/f/g", ".hidden/h"}) {
    folder.write("all/" + name + ".txt", name.substr(name.size() - 1));
  }
  folder.write("all/b/i.md", "i");
  fs::create_directory_symlink(folder / "all", folder / "all/b/again");
  for (const auto& [pattern, text] : {std::pair{"all/**/*.txt", "aegc"},
                                      {"all/**.txt", "aegc"},
                                      {"a*/b/**", "egci"},
                                      {"all/**/f/**/*.txt", "g"},
                                      {"all/*/*.txt", "c"}}) {
    EXPECT_EQ(text_of(ids_of(open(pattern))), text) << pattern;
  }
}

TEST_F(Records, OnlyTheirOwnerCanReadTheCachedTokens) {
  fs::permissions(folder.write("cache/tokens-v3/older.tokens", "").parent_path(), fs::perms::all);
  open("a.jsonl", R"({"text": "secret"})");
  fs::remove(folder / "cache/tokens-v3/older.tokens");
  Index checked = 0;
  for (const fs::path& path : fs::recursive_directory_iterator(folder / "cache")) {
    if (path.extension() == ".lock") continue;
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
    ++checked;
  }
  EXPECT_EQ(checked, 2);
}

TEST_F(Records, TheFieldAndTheEndOfTextCanBeNamed) {
  const std::string json = R"({"text": "a", "Body": "b", "prompt": "c", "completion": "d"})";
  EXPECT_EQ(read("a.jsonl", json), "cd|");
  options.records.field = "Body";
  EXPECT_EQ(read("a.jsonl", json), "b|");
  options.records.end_of_text = '!';
  EXPECT_EQ(read("a.jsonl", json), "b!");
  EXPECT_THAT(opening("a.jsonl", R"({"text": "a"})"), refuses("\"Body\"", "data.field"));
}

TEST_F(Records, APairCountsOnlyItsCompletionInAnyContainer) {
  for (const auto& [name, bytes] : {std::pair{"a.csv", "completion,prompt\nb,a"},
                                    {"a.json", R"([{"prompt": "a", "completion": "b"}])"}}) {
    Ids ids(3);
    std::vector<float> weights(3);
    open(name, bytes).read(0, ids, weights);
    EXPECT_EQ(text_of(ids), "ab\0"s);
    EXPECT_THAT(weights, ElementsAre(0, 1, 1));
  }
}

TEST_F(Records, AConversationWithoutATemplateOrWithoutTurnsIsRefused) {
  for (const auto& [name, bytes] : {std::pair{"a.csv", "instruction,input,output\na,b,c"},
                                    {"a.json", R"([{"conversations": []}])"},
                                    {"a.jsonl", R"({"messages": []})"},
                                    {"a.jsonl", R"({"prompt": [], "completion": []})"}}) {
    EXPECT_THAT(opening(name, bytes), refuses(name, "conversation"));
  }
}

TEST_F(Records, CompressedFilesGiveWhatTheyHold) {
  for (const std::string ending : {".gz", ".zst"}) {
    const auto pack = [&](const std::string& text) {
      return ending == ".gz" ? gzip(text) : zstd(text);
    };
    EXPECT_EQ(read("a.txt" + ending, pack("\xef\xbb\xbfsome text")), "some text");
    EXPECT_EQ(read("a.txt" + ending, pack(packed<char16_t>({0xfeff, 0xe9}))), "é");
    EXPECT_EQ(read("a.csv" + ending, pack("id,text\n1,a")), "a|");
    EXPECT_EQ(read("a.json" + ending, pack(R"([{"te)") + pack("") + pack(R"(xt":"a"}])")), "a|");
    EXPECT_EQ(read("unpacked.jsonl" + ending, R"({"text":"a"})"), "a|");
    EXPECT_THAT(opening("a.bin" + ending, pack("ab")), refuses("Unpack it"));

    std::mt19937 random(1);
    std::string noise(300'000, '\0');
    for (char& byte : noise) byte = static_cast<char>('!' + random() % 90);
    EXPECT_TRUE(text_of(ids_of(open("long.txt" + ending, pack(noise)))) == noise);
  }
}

TEST_F(Records, WhatACompressorsOwnToolAcceptsIsUnpackedOrRefusedByName) {
  EXPECT_EQ(read("a.txt.gz", gzip("a") + std::string(200'000, '\0')), "a");
  EXPECT_EQ(read("a.txt.gz", gzip("a") + "\0\0"s + gzip("b")), "ab");
  EXPECT_EQ(read("a.txt.zst", "\x5e\x2a\x4d\x18\2\0\0\0no"s + zstd("a")), "a");
  EXPECT_THAT(opening("a.txt", "\x04\x22\x4d\x18 and so on"), refuses("LZ4 file"));
  EXPECT_THAT(opening("a.txt", "\x1f\x9d\x90 and so on"), refuses("compress file"));
  EXPECT_THAT(opening("a.txt.br", "anything"), refuses("Brotli file"));
}

TEST_F(Records, ACompressedFileThatIsCutOrDamagedIsRefused) {
  const std::string text = "some text, some text, and some more";
  for (const std::string& whole : {gzip(text), zstd(text)}) {
    for (std::size_t size = 4; size < whole.size(); ++size) {
      EXPECT_THAT(opening("a.txt", whole.substr(0, size)), refuses("a.txt", "cut short")) << size;
    }
    EXPECT_THAT(opening("a.txt", whole + "and the rest"), refuses("a.txt", "damaged"));
  }
  std::string flipped = gzip(text);
  flipped[flipped.size() - 6] ^= 1;
  EXPECT_THAT(opening("a.txt.gz", flipped), refuses("damaged gzip"));
  EXPECT_THAT(opening("a.zst", "\x28\xb5\x2f\xfd\0\xa8\1\0\0"s), refuses("128 MiB", "--long"));
  EXPECT_THAT(opening("a.tar.gz", gzip(std::string(257, 'a') + "ustar\0"s)), refuses("tar file"));
}

TEST_F(Records, AFileThatExpandsWithoutEndIsReadABlockAtATime) {
  const std::string mebibyte = zstd(std::string(1 << 20, 'a'));
  std::string bomb = zstd(R"({"text": ")");
  for (int i = 0; i < 100'000; ++i) bomb += mebibyte;
  EXPECT_THAT(opening("a.jsonl.zst", bomb), refuses("a.jsonl.zst:1:", "64 MiB"));
  std::string text;
  TextReader(folder / "a.jsonl.zst").read(1000, text);
  EXPECT_EQ(text.size(), 1000);
}

fs::path fixture(const std::string& name) { return source_path("tests/data/fixtures/" + name); }

TEST_F(Records, ParquetGivesItsRowsInOrder) {
  std::string expected;
  for (int row = 0; row < 100; ++row) expected += fmt::format("é {}|", row % 7);
  for (const char* field : {"text", "large", "coded"}) {
    options.records.field = field;
    EXPECT_EQ(read(fixture("records.parquet")), expected) << field;
  }
  EXPECT_EQ(read(fixture("pairs.parquet")), "ab|");
  fs::copy(fixture("pairs.parquet"), folder / "pairs.parquet.gzip.1");
  EXPECT_EQ(read(folder / "pairs.parquet.gzip.1"), "ab|");
  options.records.columns = {{"prompt", "completion"}, {"completion", "prompt"}};
  EXPECT_EQ(read(fixture("pairs.parquet")), "ba|");
}

TEST_F(Records, ParquetThatIsNoRecordsOrIsCutIsRefused) {
  const fs::path path = fixture("records.parquet");
  options.records.field = "holes";
  EXPECT_THAT([&] { read(path); }, refuses("records.parquet: record 51", "(null)"));
  options.records.field = "absent";
  EXPECT_THAT([&] { read(path); }, refuses("\"absent\"", "id, text, large"));
  EXPECT_THAT([&] { read(fixture("messages.parquet")); },
              refuses("messages.parquet: record 1", "chat template"));
  EXPECT_THAT(opening("cut.parquet", InputFile(path).read(0, 500)), refuses("cut short"));
}

}  // namespace
}  // namespace plait::testing
