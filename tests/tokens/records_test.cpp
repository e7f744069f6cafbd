// The whole program on records: the defaults that fit them, and runs that version 0.2 began.

#include <fmt/format.h>

#include "tests/tokens/folder.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;

class Records : public InFolder {
 protected:
  Records() {
    folder.write("tiny.yaml",
                 "model: {layers: 1, hidden: 8, heads: 2}\n"
                 "data: {train: pairs.jsonl}\n"
                 "train: {steps: 2, global_batch: 2, threads: 1, device: cpu}\n"
                 "optimizer: {decay: constant}\n");
    write_pairs("pairs.jsonl", {200, 20, 30, 150});
  }

  // Each has a completion of two bytes and an end-of-text, and so needs two places more than this.
  void write_pairs(const std::string& name, const std::vector<int>& prompt_sizes) const {
    std::string lines;
    for (const int size : prompt_sizes) {
      lines += Json{{"prompt", std::string(size, 'q')}, {"completion", "ab"}}.dump() + "\n";
    }
    folder.write(name, lines);
  }

  static Command tiny(const std::string& command, Command more) {
    more.insert(more.begin(), {command, "tiny.yaml"});
    return more;
  }
  Json json_of(const std::string& command, Command more) const {
    more.emplace_back("--json");
    return parse_json(plait(tiny(command, more)).out, "the output");
  }
  std::string refusal(const Command& arguments) const {
    const Outcome outcome = attempt(arguments);
    EXPECT_EQ(outcome.status, 2) << outcome.err;
    return outcome.err;
  }
};

TEST_F(Records, PairsArePackedWholeInSamplesThatFitTheLongest) {
  const Json shown = json_of("preview", {});
  EXPECT_EQ(shown["packing"], "records");
  EXPECT_EQ(shown["seq_len"], 202);
  EXPECT_EQ(shown["train"]["cut_records"], 0);
  EXPECT_EQ(shown["train"]["counted_tokens"], 12);

  write_pairs("longer.jsonl", {300});
  EXPECT_EQ(json_of("preview", {"data.validation=longer.jsonl"})["seq_len"], 302);
  EXPECT_EQ(json_of("eval", {"data.validation=longer.jsonl"})["tokens"], 3);
  EXPECT_THAT(refusal(tiny("train", {"model.max_positions=64", "output=run"})),
              AllOf(HasSubstr("pairs.jsonl"), HasSubstr("202"), HasSubstr("data.seq_len=64")));
  EXPECT_GT(
      json_of("preview", {"model.max_positions=64", "data.seq_len=64"})["train"]["cut_records"], 0);
  EXPECT_EQ(json_of("preview", {"data.packing=stream"})["seq_len"], 128);
  // The model learns a position for each place.
  const auto planned = [&](const Command& more) {
    return json_of("plan", more)["parameters"].get<int>();
  };
  EXPECT_EQ(planned({}) - planned({"data.train=elsewhere.jsonl"}), (202 - 128) * 8);
  EXPECT_EQ(json_of("plan", {})["ranks"],
            json_of("plan", {"data={seq_len: 202, packing: records}"})["ranks"]);
}

TEST_F(Records, TheFittedLengthHoldsOnAnyLayoutAndAcrossAResume) {
  plait(tiny("train", {"train.steps=4", "output=whole"}));
  EXPECT_EQ(read_json(folder / "whole/resolved.json")["data.seq_len"], "202");
  plait(tiny("train", {"output=run", "parallel.context.size=2"}), 2);
  write_pairs("longer.jsonl", {20, 300});
  plait({"train", "run/config.yaml", "train.steps=4", "parallel.context.size=1",
         "data.validation=longer.jsonl"});
  EXPECT_THAT(losses(), Pointwise(DoubleNear(1e-5), losses("whole")));
}

TEST_F(Records, ATextAmongThemIsLearnedWhole) {
  folder.write("book.txt", std::string(1000, 't'));
  folder.write("notes.jsonl", Json{{"text", std::string(500, 'n')}}.dump());
  const std::string files = "data.train=[pairs.jsonl, notes.jsonl, book.txt]";
  const Json shown = json_of("preview", {files});
  EXPECT_EQ(shown["seq_len"], 202);
  EXPECT_EQ(shown["train"]["counted_tokens"], 12 + 500 + 999);
  // A tenth of the 412 + 501 + 1,000 tokens.
  EXPECT_EQ(json_of("preview", {files, "data.validation=0.1"})["validation"]["tokens"], 191);
  EXPECT_EQ(json_of("preview", {"data.train=[{path: pairs.jsonl, weight: 2}, book.txt]",
                                "data.packing=records"})["train"]["counted_tokens"],
            12 + 999);
}

TEST_F(Records, AnEntryMayHaveItsOwnColumns) {
  folder.write("a.csv", "Question,answer,email\nq,a,x@example.org\n");
  folder.write("b.jsonl", R"({"body": "bb"})");
  folder.write("c.jsonl", R"({"in": "i", "out": "o"})");
  EXPECT_THAT(refusal(tiny("preview", {"data.train=a.csv"})),
              AllOf(HasSubstr("Question,answer,email"), HasSubstr("data.columns")));
  EXPECT_THAT(
      plait(tiny("preview",
                 {"data.columns={prompt: question, completion: answer}", "data.shuffle=false",
                  "data.train=[a.csv, {path: b.jsonl, field: body}, "
                  "{path: c.jsonl, columns: {prompt: in, completion: out}}]"}))
          .out,
      AllOf(HasSubstr("\nq⟦a\\x00⟧\n"), HasSubstr("\nb⟦b\\x00⟧\n"), HasSubstr("\ni⟦o\\x00⟧\n")));
}

TEST_F(Records, ARunInWhichNoTokenCountsIsRefusedBeforeItStarts) {
  EXPECT_THAT(refusal(tiny("train", {"data.seq_len=16", "output=run"})),
              AllOf(HasSubstr("data.train"), HasSubstr("no token"), HasSubstr("data.seq_len")));
  EXPECT_FALSE(fs::exists(folder / "run"));
}

TEST_F(Records, EpochsHoldAcrossAChangeOfBatch) {
  write_pairs("pairs.jsonl", std::vector(8, 10));
  for (const auto& [batch, epochs] :
       {std::pair{8, std::vector{0.5, 1.0, 2.0}}, {2, {0.5, 1.0, 1.25, 1.5, 1.75, 2.0}}}) {
    const std::string run = fmt::format("run{}", batch);
    plait(tiny("train", {"output=" + run, "train.epochs=1", "train.global_batch=4"}));
    const Command second = tiny(
        "train", {"output=" + run, "train.epochs=2", fmt::format("train.global_batch={}", batch)});
    plait(second);
    plait(second);
    EXPECT_EQ(logged("epoch", run), epochs);
  }
}

TEST_F(Records, AModelWithoutItsTokenizerTakesIdsButNoText) {
  plait(tiny("train", {"model.vocab=300", "output=run"}));
  plait({"export", "run", "model"});
  folder.write("a.txt", std::string(300, 'a'));
  plait({"tokenize", "a.txt", "--tokenizer", "bytes", "--out", "a.bin"});
  for (const std::string data : {"pairs.jsonl", "a.txt", "~"}) {
    plait(
        tiny("preview", {"model.pretrained=model", "data.train=" + data, "data.tokenizer=bytes"}));
    EXPECT_THAT(refusal(tiny("preview", {"model.pretrained=model", "data.train=" + data})),
                AllOf(HasSubstr("no tokenizer.json"), HasSubstr("data.tokenizer")));
  }
  EXPECT_THAT(refusal({"generate", "model.pretrained=model", "--prompt=a"}),
              HasSubstr("data.tokenizer"));
  plait(tiny("preview", {"model.pretrained=model", "data.train=a.bin"}));
}

TEST_F(Records, ATemplateGetsTheEndThatTheRunKnowsAndTheConfigsVariables) {
  folder.write("chat.jinja",
               "{{ b }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}");
  folder.write("chats.jsonl", R"({"instruction": "b", "output": "a"})");
  const auto shown = [&](const std::string& model) {
    return plait(tiny("preview", {model, "data={train: chats.jsonl, chat_template: chat.jinja}",
                                  "data.template_variables.b=bb"}))
        .out;
  };
  plait(tiny("train", {"output=run"}));
  EXPECT_THAT(shown("model.pretrained=run"), HasSubstr("bbb\\x00⟦a\\x00⟧"));
  // No config names this tokenizer's end.
  folder.write("words/tokenizer.json",
               R"({"added_tokens": [{"id": 2, "content": "</s>", "special": true}],
      "model": {"vocab": {"a": 0, "b": 1, "</s>": 2}, "merges": []}})");
  EXPECT_THAT(shown("data.tokenizer=words"), HasSubstr("bbb</s>⟦a</s>⟧"));
}

TEST_F(Records, TheCacheCanBeClearedOfItsOwnFiles) {
  plait(tiny("preview", {}));
  folder.write("cache/tokens-v1/0123.tokens", "old");
  folder.write("cache/other/a.tokens", "kept");
  EXPECT_THAT(plait({"cache"}).out, HasSubstr("2 files"));
  plait({"cache", "--clear"});
  EXPECT_TRUE(fs::is_empty(folder / "cache/tokens-v1") && fs::is_empty(folder / "cache/tokens-v3"));
  EXPECT_EQ(folder.read("cache/other/a.tokens"), "kept");
}

TEST_F(InFolder, RunsOfVersion02GoOnWithTheSameCommandAndTheSameCurve) {
  copy_in("tests/tokens/version-0.2");
  for (const std::string run : {"pairs", "chats"}) {
    const std::vector<double> original = losses(run);
    ASSERT_EQ(original.size(), 6);
    EXPECT_THAT(plait({"train", run + ".yaml", "train.steps=4"}).out, HasSubstr("step-000003"));
    plait({"train", run + ".yaml"}, 2);
    EXPECT_THAT(losses(run), Pointwise(DoubleNear(1e-4), original));
  }
}

TEST_F(InFolder, ARunThatTakesOtherDataFitsItsLengthAgain) {
  copy_in("tests/tokens/version-0.2");
  folder.write("chats.jsonl", Json{{"instruction", std::string(200, 'q')}, {"output", "a"}}.dump());
  EXPECT_THAT(plait({"train", "chats.yaml", "checkpoint.allow_changed_data=true"}).err,
              Not(HasSubstr("cut")));
}

}  // namespace
}  // namespace plait::testing
