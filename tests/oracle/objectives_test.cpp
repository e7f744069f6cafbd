// The two examples with objectives of their own, held to PyTorch.

#include "core/file.h"
#include "data/weights/weight_folder.h"
#include "tests/oracle/trained_objective.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Not;

class RewardModel : public TrainedObjective {
 protected:
  RewardModel() : TrainedObjective("reward_model") {}

  // A step takes every pair once.
  Command on_pairs(const fs::path& start, const Command& more = {}) const {
    return training(start, joined({"data.train=" + (model / "pairs.jsonl").string(),
                                   "data.tokenizer=bytes", "data.end_of_text=0", "data.seq_len=44",
                                   "train.global_batch=8", "train.steps=12"},
                                  more));
  }

  Command previewing(const std::string& records, const Command& more = {}) const {
    write_file(scratch / "pairs.jsonl", records + "\n");
    write_file(scratch / "chat.jinja",
               "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }};{% endfor %}"
               "{% if add_generation_prompt %}<a>{% endif %}");
    return joined({"preview", "model.type=llama_reward", "data.end_of_text=36",
                   "data.train=" + (scratch / "pairs.jsonl").string(),
                   "data.chat_template=" + (scratch / "chat.jinja").string()},
                  more);
  }

  // Each document of the first sample as its text, with the tokens that count in capitals.
  std::vector<std::string> documents(const std::string& record) const {
    const Json sample = Json::parse(run(previewing(record, {"--json"})).out)["samples"][0];
    std::vector<std::string> texts;
    for (std::size_t place = 0; place < sample["inputs"].size(); ++place) {
      if (sample["positions"][place] == 0) texts.emplace_back();
      const int id = sample["inputs"][place];
      texts.back() +=
          static_cast<char>(place > 0 && sample["counted"][place - 1] ? std::toupper(id) : id);
    }
    return texts;
  }

  const fs::path model = source_path("tests/oracle/reward_model");
};

TEST_F(RewardModel, FollowsPyTorch) {
  expect_curve_on_one_rank_and_across_a_resume(on_pairs(model), model);
}

TEST_F(RewardModel, HasOneRanksBitsOnEight) { expect_same_bits_on_eight_ranks(on_pairs(model)); }

TEST_F(RewardModel, StartsFromALlamaAndExportsAClassifier) {
  for (const char* rank : {"lora.rank=0", "lora.rank=2"}) {
    fs::remove_all(scratch / "run");
    fs::remove_all(scratch / "export");
    run(on_pairs(llama, {"model.type=llama_reward", "data.validation=0.3", rank}));
    EXPECT_TRUE(figures().back().contains("val_reward_accuracy"));
    run({"export", scratch / "run", scratch / "export"});
    const Json ours = read_json(scratch / "export/config.json");
    for (const char* key : {"architectures", "model_type", "id2label"}) {
      EXPECT_EQ(ours[key], read_json(model / "config.json")[key]);
    }
    const StoredTensors tensors = open_weight_folder(scratch / "export");
    EXPECT_EQ(tensors.size(), open_weight_folder(model).size());
    for (const auto& [name, theirs] : open_weight_folder(model)) {
      EXPECT_EQ(tensors.at(name).shape, theirs.shape);
    }
  }
}

// Transformers would score the token before it.
TEST_F(RewardModel, DoesNotExportItsEndTokenAsPadding) {
  fs::copy(llama, scratch / "base");
  Json config = read_json(llama / "config.json");
  config["pad_token_id"] = config["eos_token_id"] = 0;
  write_file(scratch / "base/config.json", config.dump());
  run(on_pairs(scratch / "base", {"model.type=llama_reward"}));
  run({"export", scratch / "run", scratch / "export"});
  EXPECT_EQ(read_json(scratch / "export/config.json").at("pad_token_id"), nullptr);
}

TEST_F(RewardModel, ReadsEachSpellingOfAPair) {
  using Texts = std::vector<std::string>;
  EXPECT_EQ(documents(R"({"prompt": "hi", "chosen": " yes", "rejected": " no"})"),
            (Texts{"hi YES$", "hi NO$"}));
  EXPECT_EQ(documents(R"({"chosen": "hi yes", "rejected": "hi no", "text": "other"})"),
            (Texts{"hi YES$", "hi NO$"}));
  EXPECT_EQ(
      documents(R"({"question": "hi", "chosen": "hi yes", "rejected": "hi no", "score": NaN})"),
      (Texts{"hi YES$", "hi NO$"}));
  EXPECT_EQ(
      documents(R"({"history": [["a", "b"]], "prompt": "hi", "chosen": "yes", "rejected": "no"})"),
      (Texts{"<u>a;<a>b;<u>hi;<a>YES;", "<u>a;<a>b;<u>hi;<a>NO;"}));
  const std::string hi = R"({"role": "user", "content": "hi"})";
  const std::string yes = R"({"role": "assistant", "content": "yes"})";
  const std::string no = R"({"role": "assistant", "content": "no"})";
  const std::string answers = fmt::format(R"("chosen": [{}], "rejected": [{}])", yes, no);
  const std::string whole =
      fmt::format(R"("chosen": [{0}, {1}], "rejected": [{0}, {2}])", hi, yes, no);
  for (const std::string& record :
       {whole, R"("prompt": "hi", )" + whole, R"("prompt": "hi", )" + answers,
        fmt::format(R"("prompt": [{}], {})", hi, whole),
        fmt::format(R"("prompt": [{}], {})", hi, answers)}) {
    EXPECT_EQ(documents("{" + record + "}"), (Texts{"<u>hi;<a>YES;", "<u>hi;<a>NO;"})) << record;
  }
}

TEST_F(RewardModel, RefusesWhatIsNoWholePair) {
  const std::string good = R"({"prompt": "hi", "chosen": "yes", "rejected": "no"})";
  for (const auto& [record, cause] :
       {std::pair{R"({"prompt": "hi", "chosen": "a", "rejected": "a"})", "same"},
        {R"({"prompt": "hi", "chosen": "a", "rejected": ""})", "\"rejected\" is empty"},
        {R"({"question": "2+2?", "chosen": "four", "rejected": "five"})", "{prompt: question}"},
        {R"({"query": "hi", "chosen": "yes", "rejected": "no"})", "no common start"},
        {R"({"prompt": "hi", "completion": "a"})", "chosen"}}) {
    EXPECT_THAT(refusal(previewing(good + "\n" + record)),
                AllOf(HasSubstr("pairs.jsonl:2"), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal(previewing(good, {"data.seq_len=10"})), HasSubstr("data.seq_len"));
  EXPECT_THAT(refusal(previewing(good, {"data.packing=stream"})), HasSubstr("data.packing"));
  EXPECT_THAT(refusal(training(model)), AllOf(HasSubstr("tokens.bin"), HasSubstr("chosen")));
}

class MultiToken : public TrainedObjective {
 protected:
  MultiToken() : TrainedObjective("multi_token") {}

  const Command train = training(llama, {"train.objective=multi_token", "train.steps=12"});
};

TEST_F(MultiToken, FollowsPyTorch) {
  expect_curve_on_one_rank_and_across_a_resume(train, source_path("tests/oracle/multi_token"));
}

TEST_F(MultiToken, HasOneRanksBitsOnEight) { expect_same_bits_on_eight_ranks(train); }

TEST_F(MultiToken, PassesParity) { expect_parity(joined(train, {"model.dropout=0.1"})); }

TEST_F(MultiToken, LeavesAPlainModelThatAnyProgramExports) {
  for (const char* rank : {"lora.rank=0", "lora.rank=2"}) {
    fs::remove_all(scratch / "run");
    fs::remove_all(scratch / "export");
    run(joined(train, {rank, "train.steps=2"}));
    run(joined(train, {rank, "train.steps=4"}));
    const Outcome outcome = run_plait({"export", scratch / "run", scratch / "export"});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const StoredTensors tensors = open_weight_folder(scratch / "export");
    EXPECT_EQ(tensors.size(), open_weight_folder(llama).size());
    EXPECT_THAT(tensors, Not(Contains(Key(HasSubstr("ahead")))));
  }
}

TEST_F(MultiToken, AnUnknownObjectiveIsRefusedWithThoseThatThereAre) {
  EXPECT_THAT(
      refusal(training(llama, {"train.objective=multi"})),
      AllOf(HasSubstr("train.objective"), HasSubstr("causal, distill, dpo, masked, multi_token")));
}

}  // namespace
}  // namespace plait::testing
