// Distillation, held to PyTorch.

#include "data/weights/checkpoint.h"
#include "tests/oracle/trained_objective.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

class Distill : public TrainedObjective {
 protected:
  static std::string teacher(const std::string& name) {
    return "distill.teacher=" + (source_path("tests/oracle/models") / name).string();
  }

  // A fresh model that is trained for a step on some text.
  fs::path small_run(const std::string& name, const Command& more) const {
    run(joined({"train", "model={type: llama, layers: 1, hidden: 16, heads: 2}", "train.steps=1",
                "train.global_batch=2", "data.seq_len=16", "output=" + (scratch / name).string()},
               more));
    return scratch / name;
  }

  // GPT-2's config.json has dropout, which a teacher must not use.
  const Command softened = training(
      llama, {teacher("gpt2"), "distill.temperature=2", "distill.share=0.75", "train.steps=12"});
};

TEST_F(Distill, FollowsPyTorch) {
  expect_curve_on_one_rank_and_across_a_resume(softened, source_path("tests/oracle/distill"));
}

TEST_F(Distill, FollowsPyTorchUnderATeacherWithExperts) {
  const fs::path answers = source_path("tests/oracle/distill_alone");
  const Command train = training(llama, {teacher("qwen2_moe"), "train.steps=12"});
  run(joined(joined(train, two_by_two_by_two), {"parallel.expert.size=2"}), 8);
  expect_curve(scratch / "run", answers);
  EXPECT_FALSE(figures().back().contains("expert_load"));
}

TEST_F(Distill, HasOneRanksBitsOnEight) {
  expect_same_bits_on_eight_ranks(joined(softened, {"train.steps=3", "lora.rank=2"}));
}

TEST_F(Distill, PassesParity) {
  expect_parity(joined(softened, {"train.steps=3", "model.dropout=0.1"}));
}

TEST_F(Distill, NoCheckpointOrExportHasTheTeacher) {
  EXPECT_THAT(run(joined(softened, {"train.steps=1"})).err, Not(HasSubstr("logits")));
  EXPECT_THAT(Checkpoint(scratch / "run/step-000001").parameters(),
              Each(Not(HasSubstr("teacher"))));
  run({"generate", scratch / "run/config.yaml", "distill.teacher=gone", "--prompt-ids=1,2"});
}

TEST_F(Distill, ATeacherStaysIn16BitsAndThePlanCountsIt) {
  run({"export", llama, scratch / "half", "--dtype=bf16"});
  const auto weights = [&](const Command& more) {
    Command plan = training(llama, joined({"--json", "--ranks=1", "--machine=cpu"}, more));
    plan[0] = "plan";
    return Json::parse(run(plan).out)["ranks"][0]["memory_bytes"]["weights"].get<double>();
  };
  const double alone = weights({});
  EXPECT_EQ(weights({"distill.teacher=" + llama.string()}), 2 * alone);
  EXPECT_LT(weights({"distill.teacher=" + (scratch / "half").string()}), 1.7 * alone);
}

TEST_F(Distill, AModelHasNothingToLearnFromItself) {
  const fs::path own = small_run("teacher", {});
  run({"train", "model.pretrained=" + own.string(), "distill.teacher=" + own.string(),
       "train.steps=1", "data.seq_len=16", "output=" + (scratch / "run").string()});
  EXPECT_EQ(figures()[0]["loss"], 0);
  EXPECT_EQ(figures()[0]["grad_norm"], 0);
}

TEST_F(Distill, ATeachersSpareRowsAreLeftOut) {
  const fs::path padded = small_run("padded", {"model.vocab=320"});
  small_run("run", {"distill.teacher=" + padded.string()});
  EXPECT_GT(figures()[0]["loss"], 0);
}

TEST_F(Distill, RefusesATeacherThatDoesNotSuit) {
  EXPECT_THAT(refusal(training(llama, {"train.objective=distill"})), HasSubstr("distill.teacher"));
  EXPECT_THAT(refusal(joined(softened, {"data.seq_len=30"})),
              AllOf(HasSubstr("distill.teacher"), HasSubstr("24 positions")));
  EXPECT_THAT(refusal({"train", teacher("llama"), "output=" + (scratch / "run").string()}),
              AllOf(HasSubstr("distill.teacher"), HasSubstr("43"), HasSubstr("256")));
  const fs::path tokenizer = source_path("tests/data/fixtures/chat/marks");
  EXPECT_THAT(
      refusal({"train", "distill.teacher=" + small_run("bytes", {}).string(),
               "data.tokenizer=" + tokenizer.string(), "output=" + (scratch / "run").string()}),
      AllOf(HasSubstr("distill.teacher"), HasSubstr("vocabulary"), HasSubstr("the id ")));
  EXPECT_FALSE(fs::exists(scratch / "run"));
}

}  // namespace
}  // namespace plait::testing
