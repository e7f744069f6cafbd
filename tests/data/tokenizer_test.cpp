#include <map>
#include <random>

#include "data/dataset/corpus.h"
#include "data/dataset/encode_file.h"
#include "data/json.h"
#include "data/tokenizer/load.h"
#include "tests/data/dataset_fixture.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using Ids = std::vector<TokenId>;
using Words = std::vector<std::string>;

constexpr const char* gpt2 =
    R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}})";
constexpr const char* prefixed = R"({"pre_tokenizer": {"type": "ByteLevel"}})";
constexpr const char* starcoder = R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
  {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]}})";
constexpr const char* digits_prefixed = R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
  {"type": "Digits"}, {"type": "ByteLevel"}]}})";
constexpr const char* llama3 =
    R"({"model": {"ignore_merges": true}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
  {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|)"
    R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
  {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})";
constexpr const char* llama2 = R"({"model": {"byte_fallback": true},
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}})";
constexpr const char* metaspace = R"({"model": {"byte_fallback": true}, "pre_tokenizer":
  {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}})";
constexpr const char* qwen =
    R"({"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
  {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|)"
    R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
  {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})";
constexpr const char* o200k =
    R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
  {"type": "Split", "behavior": "Removed", "invert": true, "pattern": {"Regex": ")"
    R"([^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|\\p{N}{1,3}|)"
    R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
  {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})";
constexpr const char* replacing =
    R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "normalizer": {"type": "Replace", "pattern": {"String": ".'"}, "content": ""}})";
constexpr const char* gemma = R"({"model": {"byte_fallback": true},
  "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
  "pre_tokenizer": {"type": "Split", "behavior": "MergedWithPrevious", "pattern": {"String": " "}}})";

std::string two_byte_character(int code) {
  return {static_cast<char>(0xc0 | code >> 6), static_cast<char>(0x80 | (code & 0x3f))};
}

// Builds small tokenizers, and shows ids as their tokens.
class Tokenizers : public ::testing::Test {
 protected:
  // `merges` such as "a b" bring their results into the vocabulary.
  void describe(const char* style, const Words& merges) {
    description = Json::parse(style);
    tokens.clear();
    for (const char* special : {"</s>", "<s>"}) add(special);
    const bool has_marks = description["model"].contains("byte_fallback");
    for (int byte = 0; byte < 256; ++byte) {
      if (byte > 0x20 && byte < 0x7f) learn(std::string(1, static_cast<char>(byte)));
      if (has_marks) {
        learn(fmt::format("<0x{:02X}>", byte));
      } else if (byte > 0xa0 && byte != 0xad) {
        learn(two_byte_character(byte));
      }
      if (!has_marks && byte < 68) learn(two_byte_character(256 + byte));
    }
    if (has_marks) learn("▁");
    description["model"]["merges"] = merges;
    for (std::string merge : merges) learn(merge.erase(merge.find(' '), 1));
  }

  void learn(const std::string& token) {
    if (description["model"]["vocab"].emplace(token, tokens.size()).second) tokens.push_back(token);
  }

  void add(const std::string& token, const char* option = "special") {
    description["added_tokens"].push_back(
        {{"content", token}, {"id", tokens.size()}, {option, true}});
    tokens.push_back(token);
  }

  const Tokenizer& load() {
    folder.write("tokenizer.json", description.dump());
    tokenizer = load_tokenizer(folder.path(), {});
    return *tokenizer;
  }

  std::string shown(const Ids& ids) const {
    std::string text;
    for (const TokenId id : ids) text += (text.empty() ? "" : " ") + tokens.at(id);
    return text;
  }

  std::string split(std::string_view text) { return shown(load().encode(text)); }
  std::string split_record(const Json& record) {
    load();
    const TokenStream stream =
        open_corpus({folder.write("a.jsonl", record.dump())},
                    {.tokenizer = tokenizer, .cache_folder = folder / "cache"});
    Ids ids(stream.size());
    stream.read(0, ids);
    return shown(ids);
  }

  TokenId id(const std::string& token) const {
    return std::ranges::find(tokens, token) - tokens.begin();
  }

  ScratchFolder folder;
  Json description;
  Words tokens;
  std::shared_ptr<const Tokenizer> tokenizer;
};

TEST_F(Tokenizers, Gpt2SplitsWordsAndSpellsBytesInItsAlphabet) {
  describe(gpt2, {"Ġ Ġ", "Ġ a", "a Ġ", "t '", "' s", "1 2", "a 1", "Ã ©"});
  EXPECT_EQ(split("a   a12 it's é\n"), "a ĠĠ Ġa 12 Ġ i t 's Ġ Ã© Ċ");
  describe(prefixed, {"Ġ a"});
  EXPECT_EQ(split("a<s>a<s> a"), "Ġa <s> Ġa <s> Ġa");
}

TEST_F(Tokenizers, DigitsAreSplitAsEachStyleSays) {
  const Words merges = {"1 1", "11 11", "11 1", "Ġ 1"};
  describe(starcoder, merges);
  EXPECT_EQ(split(" 1111"), "Ġ 1 1 1 1");
  describe(llama3, merges);
  EXPECT_EQ(split(" 1111"), "Ġ 111 1");
}

TEST_F(Tokenizers, NfcComposesAccentsAndHangul) {
  describe(qwen, {"Ã ©"});
  EXPECT_EQ(split("e\u0301é"), "Ã© Ã©");
  EXPECT_EQ(tokenizer->decode(tokenizer->encode("\u1100\u1161 \u212b q\u0307\u0323")),
            "\uac00 \u00c5 q\u0323\u0307");
  std::string endless = "a";
  for (int mark = 0; mark <= 1024; ++mark) endless += "\u0301";
  EXPECT_THAT([&] { tokenizer->encode(endless); }, refuses("combining marks", "1024"));
}

// The pieces are those in the documentation of the tokenizers library.
TEST_F(Tokenizers, EachSplitBehaviorPutsTheDelimiterWhereItsNameSays) {
  for (const auto& [behavior, pieces] :
       std::map<std::string, std::string>{{"Removed", " a b c"},
                                          {"Isolated", " a - b - - c"},
                                          {"MergedWithPrevious", " a- b- - c"},
                                          {"MergedWithNext", " a -b - -c"},
                                          {"Contiguous", " a - b -- c"}}) {
    describe(gpt2, {});
    const Json split = {{"type", "Split"}, {"behavior", behavior}, {"pattern", {{"String", "-"}}}};
    const Json space_first = {{"type", "ByteLevel"}, {"use_regex", false}};
    description["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, space_first}}};
    load();
    EXPECT_EQ(tokenizer->decode(tokenizer->encode("a-b--c")), pieces) << behavior;
  }
}

TEST_F(Tokenizers, ALoneReplacementAddsNoSpaceInFront) {
  describe(gemma, {"▁ a"});
  EXPECT_EQ(split("a a"), "a ▁a");
  describe(replacing, {"a b"});
  EXPECT_EQ(split("a.'b."), "ab .");
}

TEST_F(Tokenizers, AQwen2sFolderHasItsClassWhateverTheConfigNames) {
  describe(gpt2, {"1 1", "Ã ©"});
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast"})");
  folder.write("config.json", R"({"model_type": "qwen3"})");
  EXPECT_EQ(split("11e\u0301"), "11 e Ì ģ");
  folder.write("config.json", R"({"model_type": "qwen2"})");
  EXPECT_EQ(split("11e\u0301"), "1 1 Ã©");
}

TEST_F(Tokenizers, OnlyLlama3TakesAWordThatNoMergeLeadsTo) {
  for (const char* style : {gpt2, llama3}) {
    describe(style, {"a b"});
    learn("abc");
    EXPECT_EQ(split("abc\nabc"), style == gpt2 ? "ab c Ċ ab c" : "abc Ċ abc");
  }
}

TEST_F(Tokenizers, MergesAsTheTextbookDoes) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    Words known = {"a", "b", "c"};
    Words merges;
    while (merges.size() < 12) {
      const std::string left = known[random() % known.size()];
      const std::string right = known[random() % known.size()];
      if (std::ranges::count(merges, fmt::format("{} {}", left, right)) > 0) continue;
      merges.push_back(fmt::format("{} {}", left, right));
      known.push_back(left + right);
    }
    describe(trial % 2 == 0 ? gpt2 : metaspace, merges);
    std::string word;
    while (word.size() < 200) word += known[random() % known.size()];

    // Join the leftmost pair of the earliest merge that applies, and start over.
    std::string expected = " ";
    for (const char letter : word) expected += {letter, ' '};
    for (std::size_t rank = 0; rank < merges.size();) {
      const std::size_t place = expected.find(" " + merges[rank] + " ");
      if (place != std::string::npos) expected.erase(place + 1 + merges[rank].find(' '), 1);
      rank = place == std::string::npos ? rank + 1 : 0;
    }
    EXPECT_EQ(split("<s>" + word) + " ", "<s>" + expected);
  }
}

TEST_F(Tokenizers, Llama2MarksSpacesAndFallsBackToBytes) {
  describe(llama2, {"▁ a", "▁ ▁"});
  EXPECT_EQ(split("a  é\n<s>a"), "▁a ▁▁ <0xC3> <0xA9> <0x0A> <s> ▁a");
  EXPECT_EQ(shown(tokenizer->encode_prompt("a")), "<s> ▁a");
  describe(metaspace, {"▁ a"});
  EXPECT_EQ(split("a<s>a a"), "▁a <s> a ▁a");
  EXPECT_EQ(split(" a"), "▁a");
}

TEST_F(Tokenizers, AnUnknownCharacterIsNeverDropped) {
  describe(metaspace, {});
  description["model"]["byte_fallback"] = false;
  EXPECT_THAT([&] { split("aé"); }, refuses("\"é\""));
  learn("<unk>");
  description["model"]["unk_token"] = "<unk>";
  EXPECT_EQ(split("ééa"), "▁ <unk> <unk> a");
  description["model"]["fuse_unk"] = true;
  EXPECT_EQ(split("ééa"), "▁ <unk> a");
  EXPECT_THAT([&] { split("a\xff"); }, refuses("UTF-8", "byte 1"));
}

TEST_F(Tokenizers, AddedTokensMatchLongestFirstAndObeyTheirOptions) {
  describe(gpt2, {});
  add("\t\t", "normalized");
  add("\t\t\t", "normalized");
  add("<l>", "lstrip");
  add("<r>", "rstrip");
  add("ab", "single_word");
  EXPECT_EQ(split("\t\t\t\t"), "\t\t\t ĉ");
  EXPECT_EQ(split("x \n<l> x <r> \nx"), "x <l> Ġ x Ġ <r> x");
  EXPECT_EQ(split("ab,abc,éab"), "ab , a b c , Ã © a b");
}

TEST_F(Tokenizers, DecodingGivesBackTheText) {
  const std::string text = "a  é 😀\r\n日本 12";
  for (const char* style : {gpt2, starcoder, llama3, llama2, metaspace}) {
    describe(style, {});
    const Tokenizer& loaded = load();
    EXPECT_EQ(loaded.decode(loaded.encode(text)), text) << style;
  }
}

TEST_F(Tokenizers, StreamedTextWaitsForWholeCharacters) {
  describe(llama2, {"▁ a"});
  StreamDecoder decoder(load(), /*continues_prompt=*/true);
  Words pieces;
  for (const char* token :
       {"▁a", "<0xC3>", "<0xA9>", "<0xE6>", "a", "<0xFF>", "absent", "<0xF0>"}) {
    pieces.push_back(decoder.push(id(token)));
  }
  pieces.push_back(decoder.finish());
  EXPECT_THAT(pieces, ElementsAre(" a", "", "é", "", "\uFFFDa", "\uFFFD", "\uFFFD", "", "\uFFFD"));
  EXPECT_EQ(byte_tokenizer()->decode(Ids{'a', 256, -1, 0xc3, 0xa9}), "a\uFFFD\uFFFDé");
}

TEST_F(Tokenizers, PartsOfAnySizeGiveTheIdsOfTheWholeText) {
  const Words fragments = {"a", "b",   "a", "1",       " ",      " ",      "\n",    "\r\n",
                           ".", "'",   "s", "é",       "▁",      "<s>",    "l",     "r",
                           "w", "a b", "B", "e\u0301", "\u0323", "\u1100", "\u1161"};
  std::mt19937 random(2);
  std::string text;
  while (text.size() < 6000) text += fragments[random() % fragments.size()];
  const auto file = folder.write("text.txt", text);
  for (const char* style : {gpt2, prefixed, starcoder, digits_prefixed, llama3, qwen, o200k,
                            replacing, llama2, metaspace, gemma}) {
    describe(style, style == llama2 || style == metaspace || style == gemma
                        ? Words{"▁ a", "▁ ▁", "a b", "b ▁", "1 1", ". a"}
                        : Words{"Ġ a", "Ġ Ġ", "a b", "č Ċ", "Ċ Ċ", ". Ċ", "' s", "1 1", ". a",
                                "Ġ 1", "a '", "a Ì"});
    add("l", "lstrip");
    add("r", "rstrip");
    add("w", "single_word");
    add("a b", "normalized");
    add("  ", "normalized");
    const Ids whole = load().encode(text);
    for (const Index part_bytes : {5, 37}) {
      Ids ids;
      int parts = 0;
      encode_file(file, *tokenizer, {.threads = 3, .part_bytes = part_bytes}, [&](auto part) {
        ids.insert(ids.end(), part.begin(), part.end());
        ++parts;
      });
      EXPECT_EQ(shown(ids), shown(whole)) << style;
      EXPECT_GT(parts, 30) << style;
    }
  }
}

TEST_F(Tokenizers, ARecordHasStartAndEndTokensAndATextHasNeither) {
  describe(llama2, {});
  load();
  const CorpusOptions options{.tokenizer = tokenizer, .cache_folder = folder / "cache"};
  const TokenStream stream =
      open_corpus({folder.write("a.jsonl", R"({"prompt": "a", "completion": "b"})"),
                   folder.write("a.txt", "c")},
                  options);
  Ids ids(stream.size());
  std::vector<float> weights(stream.size());
  stream.read(0, ids, weights);
  EXPECT_EQ(shown(ids), "<s> ▁ a b </s> ▁ c");
  EXPECT_THAT(weights, ElementsAre(0, 0, 0, 1, 1, 1, 1));
  EXPECT_THAT([&] { open_corpus({folder.write("b.txt", "\ncaf\xe9")}, options); },
              refuses("b.txt:2:", "not UTF-8"));

  describe(llama2, {"▁ c"});
  load();
  EXPECT_EQ(
      open_corpus({folder / "a.txt"}, {.tokenizer = tokenizer, .cache_folder = folder / "cache"})
          .size(),
      1);
}

TEST_F(Tokenizers, ACompletionGainsNoSpaceInAnyStyle) {
  const auto pair = [&](const char* prompt, const char* completion) {
    return split_record({{"prompt", prompt}, {"completion", completion}});
  };
  for (const char* style : {prefixed, digits_prefixed}) {
    describe(style, {});
    EXPECT_EQ(pair("a", "b"), "Ġ a b </s>") << style;
    EXPECT_EQ(pair("a", " b"), "Ġ a Ġ b </s>") << style;
  }
  describe(metaspace, {});
  EXPECT_EQ(pair("a", "b"), "▁ a b </s>");
  describe(llama2, {});
  EXPECT_EQ(pair("a", " b"), "<s> ▁ a ▁ b </s>");
  EXPECT_EQ(pair("", "b"), "<s> ▁ b </s>");
}

TEST_F(Tokenizers, StartAndEndTokensAreNeverDoubled) {
  describe(llama2, {});
  EXPECT_EQ(split_record({{"text", "<s>a</s>"}}), "<s> ▁ a </s>");
  EXPECT_EQ(split_record({{"text", "</s>a<s>"}}), "<s> </s> ▁ a <s> </s>");
  EXPECT_EQ(split_record({{"prompt", "<s>a"}, {"completion", "b</s>"}}), "<s> ▁ a b </s>");
  EXPECT_EQ(split_record({{"prompt", ""}, {"completion", "<s>b"}}), "<s> ▁ b </s>");
  EXPECT_EQ(shown(tokenizer->encode_prompt("<s>a")), "<s> ▁ a");
}

// The expected tokens here and in the next two tests are those of Transformers 5.
TEST_F(Tokenizers, TheLlamaClassBringsItsOwnSpaces) {
  describe(llama2, {});
  const auto split_with = [&](const std::string& keys) {
    folder.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer")" + keys + "}");
    return split("a</s>b</s> c");
  };
  EXPECT_EQ(split_with(""), "▁ a </s> b </s> ▁ c");
  EXPECT_EQ(split_with(R"(, "legacy": true)"), "▁ a </s> ▁ b </s> ▁ c");
  EXPECT_EQ(split_with(R"(, "add_prefix_space": false)"), "a </s> b </s> ▁ c");
  folder.write("config.json", R"({"model_type": "mistral"})");
  EXPECT_EQ(split_with(""), "▁ a </s> ▁ b </s> ▁ ▁ c");
}

TEST_F(Tokenizers, TheGpt2ClassBringsItsOwnStepsWhereItIsBelieved) {
  describe(starcoder, {"1 1"});
  folder.write("tokenizer_config.json",
               R"({"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": true})");
  EXPECT_EQ(split("11"), "Ġ 11");
  folder.write("config.json", R"({"model_type": "gpt_bigcode"})");
  EXPECT_EQ(split("11"), "1 1");
  fs::remove(folder / "config.json");
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  EXPECT_EQ(split("11"), "1 1");
}

TEST_F(Tokenizers, RobertaHasAStartTokenAndAMaskThatTakesTheSpaceBeforeIt) {
  describe(gpt2, {});
  add("<mask>", "lstrip");
  description["post_processor"] =
      Json::parse(R"({"type": "RobertaProcessing", "sep": ["</s>", 0], "cls": ["<s>", 1]})");
  EXPECT_EQ(split_record({{"text", "a <mask>b"}}), "<s> a <mask> b </s>");
  EXPECT_EQ(tokenizer->traits().mask_token, id("<mask>"));
  EXPECT_EQ(tokenizer->traits().start_of_text, id("<s>"));
  description["post_processor"]["cls"] = "<s>";
  EXPECT_THAT([&] { load(); }, refuses("tokenizer.json", "cls"));
}

TEST_F(Tokenizers, TheRobertaClassBringsItsOwnSpecialTokens) {
  describe(gpt2, {});
  learn("<mask>");
  EXPECT_EQ(split_record({{"text", "<mask>"}}), "< m a s k > </s>");
  folder.write("config.json", R"({"model_type": "roberta"})");
  folder.write("tokenizer_config.json", "{}");
  EXPECT_EQ(split_record({{"text", "<mask>"}}), "<s> <mask> </s>");
  // The real vocabulary has GPT-2's end-of-text too.
  learn("<|endoftext|>");
  EXPECT_EQ(split_record({{"text", "<mask>"}}), "<s> <mask> </s>");
}

TEST_F(Tokenizers, TheConfigsNameSpecialTokensAndTheirOptions) {
  describe(gpt2, {});
  learn("<e>");
  load();
  tokens.emplace_back("<pad>");
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>", "pad_token": "<pad>"})");
  folder.write("special_tokens_map.json", R"({"eos_token": "<e>"})");
  EXPECT_EQ(split("a<e><pad> <s>"), "a <e> <pad> Ġ <s>");
  EXPECT_EQ(tokenizer->traits().end_of_text, id("<e>"));

  folder.write("tokenizer_config.json", R"({"eos_token": "</s>", "added_tokens_decoder":
      {"1": {"content": "<s>", "lstrip": true, "special": true}}})");
  EXPECT_EQ(split("a <s>"), "a <s>");
  EXPECT_EQ(tokenizer->traits().end_of_text, id("</s>"));

  folder.write("tokenizer_config.json", R"({"split_special_tokens": true})");
  EXPECT_EQ(split("<s>"), "< s >");

  describe(llama2, {});
  learn("<unk>");
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  EXPECT_EQ(split("<unk>"), "<unk>");
  folder.write("special_tokens_map.json", R"({"unk_token": "<s>"})");
  EXPECT_EQ(split("<unk>"), "▁ < u n k >");
}

TEST_F(Tokenizers, ReadsVocabJsonWithMergesAndItsConfigs) {
  describe(gpt2, {"a b", "# #"});
  learn("<end>");
  folder.write("vocab.json", description["model"]["vocab"].dump());
  folder.write("merges.txt", "\xef\xbb\xbf#version: 0.2\r\na b\r\n\r\n# #");
  folder.write("added_tokens.json", fmt::format(R"({{"  ": {}}})", tokens.size()));
  tokens.emplace_back("(two)");
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "<end>"}})");
  tokenizer = load_tokenizer(folder.path());
  EXPECT_EQ(shown(tokenizer->encode("ab  ##<end>")), "ab (two) ## <end>");
  EXPECT_EQ(tokenizer->traits().end_of_text, id("<end>"));
  EXPECT_EQ(tokenizer->traits().vocabulary_size, tokens.size());
}

TEST_F(Tokenizers, WhatIsNotSupportedOrIsDamagedIsNamed) {
  const std::map<std::string, std::string> faults = {
      {R"({"model": {"type": "Unigram"}})", "model Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"normalizer": {"type": "NFKC"}})", "normalizer NFKC"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre-tokenizer Whitespace"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder WordPiece"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}})",
       "pattern `(`"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "4000000000"},
      {R"({"model": {"vocab": {"a": -1}}})", "the id -1"},
      {R"({"model": {"vocab": {"aa": 9}}})", "two tokens"},
      {R"({"model": {"merges": [["a", "b"]]}})", "merge 1"},
      {R"({"model": {"merges": [7]}})", "merge 1"},
      {R"({"model": {"fuse_unk": "yes"}})", "fuse_unk"},
      {R"({"model": null})", "no \"model\""}};
  for (const auto& [patch, words] : faults) {
    describe(gpt2, {});
    description.merge_patch(Json::parse(patch));
    EXPECT_THAT([&] { load(); }, refuses("tokenizer.json: ", words));
  }
  folder.write("tokenizer.json", "{\n\"model\": {");
  EXPECT_THAT([&] { load_tokenizer(folder.path()); }, refuses("tokenizer.json:2:", "cut short"));
  EXPECT_THAT([&] { load_tokenizer(folder.write("old/tokenizer.model", "").parent_path()); },
              refuses("SentencePiece"));
}

}  // namespace
}  // namespace plait::testing
