// DPO, held to PyTorch.

#include <cmath>

#include "tests/oracle/trained_objective.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Dpo : public TrainedObjective {
 protected:
  // No key names the objective, and a step takes every pair once.
  Command on_pairs(const fs::path& start, const Command& more = {}) const {
    return training(
        start, joined(joined(reading, {"data.train=" + pairs.string(), "data.seq_len=39",
                                       "train.global_batch=8", "train.steps=12", "dpo.beta=0.25"}),
                      more));
  }

  fs::path copy_of_llama() const {
    fs::copy(llama, scratch / "base");
    return scratch / "base";
  }

  Command previewing(const std::string& records, const Command& more = {}) const {
    write_file(scratch / "pairs.jsonl", records + "\n");
    return joined(
        {"preview", "data.end_of_text=36", "data.train=" + (scratch / "pairs.jsonl").string()},
        more);
  }

  const Command reading = {"data.tokenizer=bytes", "data.end_of_text=0"};
  const fs::path pairs = source_path("tests/oracle/reward_model/pairs.jsonl");
  const fs::path answers = source_path("tests/oracle/dpo");
};

TEST_F(Dpo, FollowsPyTorch) {
  expect_curve_on_one_rank_and_across_a_resume(on_pairs(llama), answers);
}

// GPT-Neo has learned positions and a window, which a shared prompt must not shift.
TEST_F(Dpo, FollowsPyTorchUnderAReferenceOfAnotherFamily) {
  expect_curve_on_one_rank_and_across_a_resume(
      on_pairs(source_path("tests/oracle/models/gpt_neo"), {"dpo.reference=" + llama.string()}),
      source_path("tests/oracle/dpo_other_reference"));
}

TEST_F(Dpo, HasOneRanksBitsOnEightWithAdapters) {
  expect_same_bits_on_eight_ranks(
      on_pairs(llama, {"lora.rank=2", "data.validation=0.2", "train.steps=3"}));
  EXPECT_EQ(figures().front()["reward_margin"], 0);
}

TEST_F(Dpo, PassesParity) {
  expect_parity(on_pairs(llama, {"train.steps=3", "model.dropout=0.1"}));
}

TEST_F(Dpo, DropoutIsOffUnlessItIsAskedFor) {
  const fs::path base = copy_of_llama();
  Json config = read_json(base / "config.json");
  config["attention_dropout"] = 0.5;
  write_file(base / "config.json", config.dump());
  Command train = on_pairs(base, {"train.steps=1", "model.dropout=~"});
  run(train);
  EXPECT_NEAR(figures()[0]["loss"], std::log(2), 1e-6);
  run({"export", scratch / "run", scratch / "export"});
  EXPECT_EQ(read_json(scratch / "export/config.json")["attention_dropout"], 0.5);

  fs::remove_all(scratch / "run");
  run(joined(train, {"model.attention_dropout=0.5"}));
  EXPECT_GT(std::abs(figures()[0]["loss"].get<double>() - std::log(2)), 1e-4);
}

TEST_F(Dpo, AResumeNeedsNeitherTheReferenceNorItsPassAgain) {
  const fs::path base = copy_of_llama();
  EXPECT_THAT(run(on_pairs(base, {"train.steps=5"})).err, HasSubstr("15 pairs"));
  fs::remove_all(base);
  EXPECT_THAT(run(on_pairs(base)).err, Not(HasSubstr("reference")));
  expect_curve(scratch / "run", answers);
}

TEST_F(Dpo, ALongerRunScoresItsFurtherPairsUnderTheFirstWeights) {
  const fs::path base = copy_of_llama();
  const Command train =
      on_pairs(base, {"train.global_batch=1", "train.steps=6", "train.exact=true"});
  run(train);
  const double expected = figures().back()["loss"];
  fs::remove_all(scratch / "run");
  EXPECT_THAT(run(joined(train, {"train.steps=2"})).err, Not(HasSubstr("15 pairs")));

  fs::rename(base, scratch / "moved");
  EXPECT_THAT(refusal(train), HasSubstr("dpo.reference"));
  EXPECT_THAT(refusal(joined(
                  train, {"dpo.reference=" + source_path("tests/oracle/models/llama").string()})),
              AllOf(HasSubstr("dpo.reference"), HasSubstr("allow_changed_model")));
  run(joined(train, {"dpo.reference=" + (scratch / "moved").string()}));
  EXPECT_EQ(figures().back()["loss"], expected);
}

TEST_F(Dpo, DamagedScoresAreRefusedAndCanBeMadeAgain) {
  run(on_pairs(llama, {"train.steps=5"}));
  const fs::path file = scratch / "run/reference-scores.safetensors";
  fs::resize_file(file, fs::file_size(file) - 5);
  EXPECT_THAT(refusal(on_pairs(llama)), HasSubstr(file.string()));
  fs::remove(file);
  run(on_pairs(llama));
  expect_curve(scratch / "run", answers);
}

TEST_F(Dpo, EvalScoresARunAgainstWhatItBeganWith) {
  run(on_pairs(llama, {"train.steps=11"}));
  const Command eval =
      joined({"eval", "--json", "dpo.beta=0.25", "data.validation=" + pairs.string()}, reading);
  const Json ours =
      Json::parse(run(joined(eval, {"model.pretrained=" + (scratch / "run").string()})).out);
  const Json theirs = read_json(answers / "expected.json")["steps"][11];
  for (const char* key : {"loss", "reward_margin", "reward_accuracy"}) {
    EXPECT_NEAR(ours.at(key), theirs.at(key), 2e-5) << key;
  }
}

TEST_F(Dpo, EachPairsMarginIsThatOfItsAnswersAlone) {
  const fs::path file = scratch / "records.jsonl";
  run(joined({"eval", "model.pretrained=" + source_path("tests/oracle/models/gpt_neo").string(),
              "dpo.reference=" + llama.string(), "dpo.beta=0.25", "data.seq_len=47",
              "data.validation=" + pairs.string(), "--per-record", file, "parallel.context.size=2"},
             reading),
      4);
  const Json margins =
      read_json(source_path("tests/oracle/dpo_other_reference/expected.json"))["first_margins"];
  const std::vector<Json> lines = json_lines(file);
  ASSERT_EQ(lines.size(), margins.size());
  for (std::size_t pair = 0; pair < lines.size(); ++pair) {
    EXPECT_EQ(lines[pair]["record"], pair + 1);
    EXPECT_NEAR(lines[pair]["reward_margin"], margins[pair], 2e-5);
  }
}

TEST_F(Dpo, PreviewShowsBothAnswersAfterAPromptThatRunsOnce) {
  const std::string pair = R"({"prompt": "Tea?", "chosen": " Yes", "rejected": " No"})";
  EXPECT_THAT(run(previewing(pair)).out,
              AllOf(HasSubstr("chosen\nTea?⟦ Yes$⟧\n"), HasSubstr("rejected\nTea?⟦ No$⟧\n")));
  const Json sample = Json::parse(run(previewing(pair, {"--json"})).out)["samples"][0];
  EXPECT_EQ(sample["positions"], Json({0, 1, 2, 3, 4, 5, 6, 7, 8, 3, 4, 5, 6, 7}));
}

TEST_F(Dpo, APairThatDoesNotFitIsLeftOutAndCounted) {
  const std::string records =
      R"({"prompt": "a", "chosen": "b", "rejected": "c"})"
      "\n"
      R"({"prompt": "a", "chosen": "the same up to b", "rejected": "the same up to c"})";
  const Outcome outcome = run(previewing(records, {"data.seq_len=12", "--json"}));
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("1 of the 2 pairs"), HasSubstr("data.seq_len")));
  EXPECT_EQ(Json::parse(outcome.out)["train"]["records"], 1);
}

TEST_F(Dpo, AnswersThatComeToTheSameTokensAreRefusedWithTheirPlace) {
  EXPECT_THAT(refusal(previewing(R"({"prompt": "a", "chosen": "b", "rejected": "b$"})")),
              AllOf(HasSubstr("pairs.jsonl:1"), HasSubstr("same")));
}

TEST_F(Dpo, ARunThatReadPairsAsTextGoesOnSo) {
  std::string records;
  for (int line = 0; line < 20; ++line)
    records += R"({"text": "#$%&", "chosen": "#!", "rejected": "#%"})"
               "\n";
  write_file(scratch / "both.jsonl", records);
  const Command train =
      training(llama, joined(reading, {"data.train=" + (scratch / "both.jsonl").string()}));
  run(joined(train, {"train.objective=causal", "train.steps=1"}));
  run(joined(train, {"train.steps=2"}));
  EXPECT_FALSE(figures().back().contains("reward_margin"));
  fs::remove_all(scratch / "run");
  run(joined(train, {"train.steps=1"}));
  EXPECT_TRUE(figures().back().contains("reward_margin"));
}

TEST_F(Dpo, PlanAndTuneKnowIt) {
  Command plan = on_pairs(llama, {"--graph"});
  plan[0] = "plan";
  EXPECT_THAT(run(plan).out, AllOf(HasSubstr("(reference)"), HasSubstr("second pass")));
  Command tune =
      on_pairs(llama, {"--top=1", "--seconds=0.01", "--out=" + (scratch / "tuned.yaml").string()});
  tune[0] = "tune";
  run(tune, 2);
  run({"train", scratch / "tuned.yaml"}, 2);
  expect_curve(scratch / "run", answers);
}

}  // namespace
}  // namespace plait::testing
